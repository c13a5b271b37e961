"""Seeded random modules equal their conversions, in both frameworks and after a round trip."""

import random
from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.backends.torch.read.parity import Net, assert_close, assert_converts, run_converted, run_torch
from tests.calibration import sample
from weightport.backends.keras.emit import emit
from weightport.backends.keras.read import read_file
from weightport.ir.shapes import permute


def sizes(rng, rank, low, high):
    return tuple(rng.randint(low, high) for _ in range(rank))


def of_rank(name, rank):
    return getattr(nn, f"{name}{rank}d")


def conv(rng, channels, *space):
    rank, groups = len(space), rng.choice([g for g in range(1, channels + 1) if channels % g == 0])
    common = {"dilation": sizes(rng, rank, 1, 2), "groups": groups, "bias": rng.random() < 0.5}
    shape = (channels, groups * rng.randint(1, max(6 // groups, 2)), sizes(rng, rank, 1, 4))
    if rng.random() < 0.25:
        extra = {"padding": sizes(rng, rank, 0, 1), "output_padding": sizes(rng, rank, 0, 1)}
        return of_rank("ConvTranspose", rank)(*shape, sizes(rng, rank, 1, 2), **extra, **common)
    mode = rng.choice(["zeros"] * 3 + ["reflect", "replicate", "circular"])
    stride, padding = rng.choice([(1, "same"), *[(sizes(rng, rank, 1, 3), sizes(rng, rank, 0, 2))] * 2])
    return of_rank("Conv", rank)(*shape, stride, padding, padding_mode=mode, **common)


def pool(rng, channels, *space):
    rank = len(space)
    window = sizes(rng, rank, 1, 4)
    arguments = (window, sizes(rng, rank, 1, 3), tuple(rng.randint(0, k // 2) for k in window))
    ceil = rng.random() < 0.6
    return rng.choice(
        [
            of_rank("MaxPool", rank)(*arguments, ceil_mode=ceil),
            *(of_rank("AvgPool", rank)(*arguments, ceil, counted) for counted in (True, False)),
            of_rank(rng.choice(["AdaptiveAvgPool", "AdaptiveMaxPool"]), rank)(sizes(rng, rank, 2, 7)),
        ]
    )


def resize(rng, channels, *space):
    mode = rng.choice(["nearest", "nearest-exact", ["linear", "bilinear", "trilinear"][len(space) - 1]])
    target = rng.choice(
        [{"size": sizes(rng, len(space), 2, 14)}, {"scale_factor": rng.choice([0.6, 1.1, 1.5, 2, 2.1])}]
    )
    return nn.Upsample(mode=mode, align_corners=rng.random() < 0.5 if "linear" in mode else None, **target)


def pointwise(rng, channels, *space):
    shape = (channels, *space)
    norms = [
        of_rank("BatchNorm", len(space))(channels, 0.01),
        nn.GroupNorm(1, channels),
        nn.LayerNorm(shape[rng.randint(0, 1) :], 0.1),
    ]
    return rng.choice([*norms, nn.PReLU(channels), nn.GELU(), nn.LeakyReLU(0.3, inplace=True), nn.Linear(space[-1], 5)])


def rearrange(rng, *shape):
    """Permute, regroup the factors of the sizes into other sizes, and permute again."""
    first, second = ((0, *rng.sample(range(1, len(shape) + 1), len(shape))) for _ in range(2))
    target = [1] * len(shape)
    for size in shape:
        factor = next((p for p in (2, 3) if size % p == 0), 1)
        for part in (factor, size // factor):
            target[rng.randrange(len(target))] *= part
    return Net(lambda _, x: x.permute(first).reshape(-1, *target).permute(second))


def branch(rng, channels, *space):
    dim = rng.randint(1, len(space) + 1)
    joins = [torch.add, torch.mul, lambda a, b: torch.cat([a, b], dim), lambda a, b: a - b.mean(dim, keepdim=True)]
    join = rng.choice(joins)
    return Net(lambda m, x: join(x, m.conv(x)), conv=of_rank("Conv", len(space))(channels, channels, 3, padding=1))


def random_module(seed):
    rng = random.Random(seed)
    shape = (rng.randint(1, 6), *sizes(rng, rng.choice([1, 2, 2, 2, 3]), 5, 12))
    module, x = nn.Sequential(), torch.tensor(sample(shape))
    while len(module) < 5:
        layer = rng.choice([conv, conv, pool, pool, resize, pointwise, rearrange, branch])(rng, *x.shape[1:]).eval()
        try:
            y = layer(x.clone())
        except (RuntimeError, ValueError):  # PyTorch itself refuses these settings at this size
            continue
        if 8 <= y[0].numel() <= 5000 and y.isfinite().all() and y.std(0).max() > 0:
            module.append(layer)
            x = y.detach()
    return module.extend([nn.Flatten(), nn.Linear(x[0].numel(), 4)] * (rng.random() < 0.5)), shape


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.sweep] * (seed >= 40)) for seed in range(400)])
def test_random_module(seed, tmp_path):
    torch.manual_seed(seed)
    module, shape = random_module(seed)
    model = assert_converts(module, shape)
    emit(model).write(tmp_path)
    back = read_file(tmp_path / "model.keras")
    for name in ("input_layouts", "output_layouts"):
        (there,), (again,) = getattr(model, name), getattr(back, name) or [None]
        back = replace(back, **{name: (permute(there, again) if again else there,)})
    x = sample(shape, batch=1, seed=5)
    assert_close(run_torch(module, [x]), run_converted(back, "torch", [x])[1])
