"""Random convolutions and pools, against their definitions written out in NumPy."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.backends.emit.running import assert_same, in_keras, in_torch, samples, with_weights
from weightport import ir
from weightport.errors import ShapeError
from weightport.ir import ops


def padded(op, x, window, value):
    pads = op.padding
    if pads == "same":
        axes = zip(x.shape[1:-1], window, op.stride, strict=True)
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in axes]
        pads = [(total // 2, total - total // 2) for total in totals]
    return np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=value)


def windows(op, x, window, value):
    """[batch, *places, channels, *window]"""
    views = np.lib.stride_tricks.sliding_window_view(padded(op, x, window, value), window, tuple(range(1, x.ndim - 1)))
    return views[:, *(slice(None, None, s) for s in op.stride)]


def pool(op, x, weights):
    counted = isinstance(op, ops.AvgPool) and op.count_padding
    reduce = np.nanmean if isinstance(op, ops.AvgPool) else np.nanmax
    return reduce(windows(op, x, op.window, 0 if counted else np.nan), tuple(range(-len(op.window), 0)))


def conv(op, x, weights):
    rank = len(op.stride)
    views = windows(op, x, op.span, 0)[..., *(slice(None, None, d) for d in op.dilation)]
    groups = zip(np.split(views, op.groups, rank + 1), np.split(weights["conv.kernel"], op.groups, -1), strict=True)
    parts = [np.tensordot(part, np.moveaxis(kernel, -2, 0), rank + 1) for part, kernel in groups]
    return np.concatenate(parts, -1) + weights["conv.bias"]


def conv_transpose(op, x, weights):
    reach = [(n - 1) * s + 1 for n, s in zip(x.shape[1:-1], op.stride, strict=True)]
    full = np.zeros([len(x), *(n + k + 8 for n, k in zip(reach, op.span, strict=True)), op.kernel[-1] * op.groups])
    for tap in np.ndindex(*op.kernel[:-2]):
        groups = zip(
            np.split(x, op.groups, -1), np.split(weights["conv_transpose.kernel"][tap], op.groups), strict=True
        )
        places = (slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, op.dilation, reach, op.stride, strict=True))
        full[:, *places] += np.concatenate([part @ kernel for part, kernel in groups], -1)
    kept = (slice(a, n + k - 1 - b) for n, k, (a, b) in zip(reach, op.span, op.crop, strict=True))
    return full[:, *kept] + weights["conv_transpose.bias"]


@st.composite
def cases(draw):
    rank = draw(st.sampled_from([2, 2, 1, 3]))

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    window, stride, dilation = each(1, 4), each(1, 3), each(1, draw(st.sampled_from([1, 2])))
    pads = tuple((min(a, k - 1), min(b, k - 1)) for a, b, k in zip(each(0, 2), each(0, 2), window, strict=True))
    padding = draw(st.sampled_from([pads, "same", tuple((a, a) for a, _ in pads)]))
    groups = draw(st.sampled_from([1, 2, 4]))
    crop = tuple(zip(each(0, 2), each(-3, 2), strict=True))
    choices = [
        (ops.Conv((*window, 4 // groups, 8), stride, padding, dilation, groups, True), conv),
        (ops.ConvTranspose((*window, 4, 3), stride, crop, dilation, groups, True), conv_transpose),
        (ops.MaxPool(window, stride, padding), pool),
        (ops.AvgPool(window, stride, padding, draw(st.booleans())), pool),
    ]
    return (*each(2, 8), 4), *draw(st.sampled_from(choices))


@settings(max_examples=120)
@given(cases())
def test_windows(tmp_path_factory, case):
    shape, op, reference = case
    try:
        model = with_weights(ir.node(op, ir.input(shape)))
    except ShapeError:
        assume(False)
    inputs, folder = samples(model.graph), tmp_path_factory.mktemp("windows")
    expected = [reference(op, *inputs, model.weights)]
    assert_same(expected, in_torch(model, inputs, folder))
    assert_same(expected, in_keras(model, inputs, folder))
