"""What `read_live` keeps of a module beside its function, and what it refuses."""

import copy
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import BasicBlock
from torchvision.ops import SqueezeExcitation, StochasticDepth

from tests.backends.torch.read.parity import Net, assert_close, assert_converts, op_names, run_converted, run_torch
from tests.calibration import calibrate_torch, sample
from tools import torch_ops
from weightport.backends.torch.emit import build
from weightport.backends.torch.read import read_live
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import Scope
from weightport.ir.shapes import identity
from weightport.ir.tensor import rewrite

SHAPE = (4, 6, 5)


def classifier():
    return nn.Sequential(
        OrderedDict(
            stem=nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
            stage=nn.Sequential(BasicBlock(4, 4), SqueezeExcitation(4, 2)),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            dropout=nn.Dropout(0.3),
            fc=nn.Linear(4, 3),
        )
    )


def test_the_module_tree_becomes_scopes():
    graph = read_live(classifier(), [SHAPE]).graph
    assert graph["stage.0.conv1"].scope == (Scope("stage", ""), Scope("0", "basic_block"))
    assert graph["stage.1.fc1"].scope[-1].kind == "squeeze_excitation"
    assert isinstance(graph["stem"].op, ops.Conv)
    assert graph["pool"].op == ops.Reduce("mean", (1, 2), keepdims=False)
    assert graph["dropout"].inputs == ("pool",)


def test_a_module_list_is_a_plain_scope():
    module = Net(lambda m, x: m.convs[1](m.convs[0](x)), convs=nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(2)))
    assert read_live(module, [SHAPE]).graph["convs.1"].scope == (Scope("convs", ""),)


def test_probes_and_origins_lead_back_to_the_source():
    module = calibrate_torch(classifier(), SHAPE)
    model, x, seen = read_live(module, [SHAPE]), sample(SHAPE), {}
    for path, layer in module.named_modules():
        layer.register_forward_hook(lambda _, __, y, path=path: seen.setdefault(path, []).append(y.numpy().copy()))
    run_torch(module, [x])
    probed = [node for node in model.graph.nodes if node.origin]
    assert len(probed) > 12
    assert model.graph["stage.0.relu_1"].origin.call == 1
    for node in probed:
        cut = replace(
            model, graph=replace(model.graph, outputs=(node.name,)), output_layouts=(identity(len(node.shape)),)
        )
        cut = rewrite(cut, lambda _, tensor: tensor)
        expected = seen[node.origin.layer][node.origin.call].transpose(node.origin.transpose)
        assert_close([expected], run_converted(cut, "torch", [x])[1])
    state = module.state_dict()
    for weight in model.stored.values():
        np.testing.assert_array_equal(weight.arrange(state[weight.origin].numpy()), weight.array())


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: m.fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) + x, ["dense", "elementwise"]),
        (
            lambda m, x: m.fc(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape),
            ["reshape", "dense", "reshape"],
        ),
        (
            lambda m, x: x * m.fc(x.mean((2, 3)))[..., None, None].expand_as(x),
            ["reduce", "dense", "reshape", "elementwise"],
        ),
        (lambda m, x: torch.cat([x.mean(1, True), x.amax(1, True)], 1), ["reduce", "reduce", "concatenate"]),
        (lambda m, x: x[:, 1:, ::2, ::2], ["index"]),
        (lambda m, x: x.view(x.size(0), -1), ["flatten"]),
        (lambda m, x: m.conv(F.pad(x, (0, 1, 0, 1))), ["conv"]),
    ],
)
def test_channels_stay_last(forward, expected):
    assert op_names(assert_converts(Net(forward, fc=nn.Linear(4, 4), conv=nn.Conv2d(4, 4, 3, 2)), SHAPE)) == expected


def test_a_module_that_is_channels_last_already_stays_so():
    module = Net(lambda m, x: m.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).sigmoid(), conv=nn.Conv2d(5, 2, 3))
    model = assert_converts(module, SHAPE)
    assert op_names(model) == ["conv", "activation"]
    assert model.input_layouts == model.output_layouts == ((0, 1, 2, 3),)


def test_several_inputs_and_nested_outputs_keep_their_order():
    def forward(m, image, vector):
        y = image * m.fc(vector)[:, :, None, None]
        return {"z": y, "a": (y.mean((2, 3)), [vector.tanh()])}

    model = assert_converts(Net(forward, fc=nn.Linear(3, 4)), SHAPE, (3,))
    assert [model.graph[name].shape for name in model.graph.outputs] == [(None, 6, 5, 4), (None, 4), (None, 3)]


def test_a_layer_called_twice_keeps_one_set_of_weights():
    module = Net(lambda m, x: m.conv(m.conv(x).relu()), conv=nn.Conv2d(4, 4, 1))
    model = assert_converts(module, SHAPE)
    assert (model.graph["conv_1"].tied, model.graph.parameters, model.notes) == ("conv", 20, ())


def training_settings(model):
    return [
        (node.op, node.trainable)
        for node in model.graph.nodes
        if isinstance(node.op, ops.Dropout) or model.graph.roles(node)
    ]


def test_what_matters_in_training_is_kept_there_and_back():
    module = nn.Sequential(
        nn.Conv2d(4, 4, 1).requires_grad_(False),
        nn.BatchNorm2d(4, momentum=0.03),
        nn.BatchNorm2d(4),
        nn.Dropout2d(0.2),
        StochasticDepth(0.1, "row"),
        Net(lambda m, x: F.dropout(x, 0.4, m.training)),
    )
    module[2].eval()
    model = read_live(module, [SHAPE])
    (_, conv_trains), *rest = training_settings(model)
    assert not conv_trains
    assert rest == [
        (ops.BatchNorm(1e-5, 0.97, True, True, frozen=False), True),
        (ops.BatchNorm(1e-5, 0.9, True, True, frozen=True), True),
        *((ops.Dropout(rate, unit), True) for rate, unit in [(0.2, "channel"), (0.1, "sample"), (0.4, "element")]),
    ]
    assert training_settings(read_live(build(model), [SHAPE])) == training_settings(model)


def test_eval_mode_does_not_freeze_batch_norms():
    assert not read_live(nn.Sequential(nn.BatchNorm2d(4)).eval(), [SHAPE]).graph["0"].op.frozen


def test_dropout_leaves_other_readers_of_its_input_alone():
    graph = read_live(Net(lambda m, x: m.drop(x) + x, drop=nn.Dropout()), [SHAPE]).graph
    assert graph["add"].inputs == ("drop", graph.inputs[0])


def test_layers_under_no_grad_are_frozen():
    def forward(m, x):
        with torch.no_grad():
            x = m.backbone(x)
        with torch.autocast("cpu", enabled=False):
            return m.head(x)

    graph = assert_converts(Net(forward, backbone=nn.Conv2d(4, 4, 1), head=nn.Conv2d(4, 2, 1)), SHAPE).graph
    assert (graph["backbone"].trainable, graph["head"].trainable) == (False, True)


@pytest.mark.parametrize(
    ("forward", "note"),
    [
        (lambda m, x: F.conv2d(x, m.conv.weight - m.conv.weight.mean()), "computes from parameters"),
        (lambda m, x: F.conv_transpose2d(m.conv(x), m.conv.weight), "trains its own copy"),
        (lambda m, x: m.conv(x).detach() + x, "passes gradients on"),
        (lambda m, x: m.norm(x), "momentum of 0.1"),
    ],
)
def test_what_will_train_differently_is_noted(forward, note):
    model = assert_converts(Net(forward, conv=nn.Conv2d(4, 4, 1), norm=nn.BatchNorm2d(4, momentum=None)), SHAPE)
    assert [text for text in model.notes if note in text] == list(model.notes) != []


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_is_left_as_it_was(fails):
    def forward(m, x):
        m.calls += 1
        m.last = m.cache[0] = y = m.body(x)
        return m.body[0](y) if fails else y

    module = Net(forward, body=classifier(), calls=0, cache=[None])
    module.body.stage.eval()
    before, generator = copy.deepcopy(module), torch.get_rng_state()
    if fails:
        with pytest.raises(WeightportError, match=r"Tracing 'body\.stem'"):
            read_live(module, [SHAPE])
    else:
        read_live(module, [SHAPE])
    assert (module.calls, hasattr(module, "last"), module.cache) == (0, False, [None])
    assert [m.training for m in module.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile, nn.Module.half, nn.Module.bfloat16, nn.Module.double])
def test_wrapped_modules_and_other_precisions(wrap):
    module = calibrate_torch(classifier(), SHAPE)
    model, x = read_live(wrap(module), [SHAPE]), sample(SHAPE)
    assert_close(run_torch(module.float(), [x]), run_converted(model, "torch", [x])[1])


def test_one_error_lists_every_refused_layer():
    def forward(m, x):
        unused = x.cumsum(1)  # noqa: F841
        x = m.norm(m.pool(m.fine(x)))
        return m.lstm(x.flatten(2))[0].sort()[0]

    parts = {"pool": Net(lambda _, x: x[..., :2, :2].tan()), "norm": nn.BatchNorm2d(4, track_running_stats=False)}
    module = Net(forward, fine=nn.ReLU(), lstm=nn.LSTM(4, 3, batch_first=True), **parts)
    with pytest.raises(UnsupportedError) as caught:
        read_live(module, [SHAPE])
    assert [(name, reason.split()[0]) for name, reason in caught.value.problems] == [
        ("pool", "tan"),
        ("norm", "batch_norm"),
        ("lstm", "lstm"),
        ("Net", "sort"),
    ]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on the values"),
        (lambda x: x if (x > 0).all() else -x, "depends on the values"),
        (lambda x: x if x[x > 0].numel() > 3 else -x, "depends on the values"),
        (lambda x: x if torch.equal(x, x.abs()) else -x, "depends on the values"),
        (lambda x: x / len(x) ** 0.5, "depends on the batch size"),
        (lambda x: x / len(x), "depends on the batch size"),
        (lambda x: torch.stack([sample.sin() for sample in x]), "depends on the batch size"),
        (lambda x: x if x.size(0) < 8 else -x, "batches above 7"),
        (lambda x: x / x.size(0), "depends on the batch size"),
        (lambda x: x - x.mean(), "across the samples"),
        (lambda x: x.softmax(0), "across the samples"),
        (lambda x: x.flip(0), "across the samples"),
        (lambda x: torch.cat([x, x]), "across the samples"),
        (lambda x: x[:1] + x, "picks samples"),
        (lambda x: x.flatten(1) @ x.flatten(1).t(), "samples of a batch"),
        (lambda x: x.view(4, -1, 30).transpose(0, 1), "mixes the samples"),
        (lambda x: x.flatten(0, 1), "one entry for each sample"),
        (lambda x: F.dropout(x), "in eval mode too"),
        (lambda x: x + torch.randn(5), "is random"),
        (lambda x: x + torch.randn_like(x), "randn_like is not supported"),
        (lambda x: x.half().float(), "rounds to torch.float16"),
        (lambda x: x.long().float(), "rounds to torch.int64"),
        (lambda x: x.sum(1, dtype=torch.long).float(), "rounds to torch.int64"),
        (lambda x: torch.zeros_like(x, dtype=torch.long).copy_(x).float(), "rounds to torch.int64"),
        (lambda x: x.softmax(1, dtype=torch.half).float(), "rounds to torch.float16"),
        (lambda x: torch.logical_not(x).float(), "rounds to torch.bool"),
        (lambda x: (~(x > 0).long()).float(), "other than booleans"),
        (lambda x: x > 0, "only floats"),
        (lambda x: x.div(2, rounding_mode="trunc"), "rounding_mode='trunc'"),
        (lambda x: F.softplus(x, threshold=2), "turns linear"),
        (lambda x: torch.where(x > 0, x.log(), x), "infinite or NaN"),
        (lambda x: F.max_pool2d(x, 2, return_indices=True)[1].float(), "uses the indices"),
        (lambda x: x[x > 0], "index"),
        (lambda x: None, "no tensor"),
    ],
)
def test_refusals(function, reason, capfd):
    with pytest.raises(UnsupportedError, match=reason):
        read_live(Net(lambda _, x: function(x)), [SHAPE])
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_unbuilt_layers_are_refused_by_name():
    module = nn.Sequential(torch.jit.script(nn.Sequential(nn.Conv2d(4, 4, 1))), nn.LazyConv2d(2, 1))
    with pytest.raises(UnsupportedError, match=r"2 layers.*\n  '0': it is TorchScript.*\n  '1': it is lazy"):
        read_live(module, [SHAPE])


@pytest.mark.parametrize("shapes", [[], [(4, None, None)], [(3, 6, 5)], [SHAPE, SHAPE], [(6, 5, 4)]])
def test_a_wrong_input_shape_names_the_option(shapes):
    with pytest.raises(WeightportError, match="--input-shape"):
        read_live(classifier(), shapes)


def test_a_module_for_one_batch_size_is_refused():
    with pytest.raises(WeightportError, match="any batch size"):
        read_live(Net(lambda _, x: x.view(2, 120)), [SHAPE])


def test_the_docs_list_the_ops_that_are_read():
    text = (Path(__file__).parents[4] / "docs" / "torch.md").read_text(encoding="utf-8")
    assert torch_ops.table() in text


def test_a_module_on_the_meta_device_is_refused():
    with pytest.raises(WeightportError, match="meta device"):
        read_live(nn.Conv2d(3, 4, 3, device="meta"), [(3, 8, 8)])
