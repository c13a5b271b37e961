"""Each op against PyTorch itself: in Keras, in PyTorch again, and after a round trip. One row for each case."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torchvision import transforms

from tests.backends.torch.read.parity import Net, assert_converts

IMAGE = (4, 9, 8)


def f(function):
    return Net(lambda _, *inputs: function(*inputs))


def weight(*shape):
    return nn.Parameter(torch.zeros(shape))


def chain(*layers):
    return nn.Sequential(*layers)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def shuffle(x):
    batch, channels, height, width = x.size()
    return x.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous().view(batch, -1, height, width)


def unpool(x):
    y, indices = F.max_pool2d(x.relu(), 2, return_indices=True)
    return F.max_unpool2d(y + 1, indices, 2, output_size=x.shape)


def windows(m, x):
    b, c, h, w = x.shape
    x = x.view(b, c, h // 3, 3, w // 4, 4).permute(0, 2, 4, 1, 3, 5).reshape(-1, c, 3, 4)
    return m.conv(x).view(b, h // 3, w // 4, c, 3, 4).permute(0, 3, 1, 4, 2, 5).reshape(b, c, h, w)


def attend(need_weights):
    def forward(m, x):
        x = tokens(x)
        return m.attention(x, x, x, need_weights=need_weights)[0]

    return Net(forward, attention=nn.MultiheadAttention(4, 2, batch_first=True))


ROWS = {
    # Where the frameworks differ silently
    "oblong kernel": nn.Conv2d(4, 4, (3, 2)),
    "square kernel": nn.Conv2d(4, 4, 3, bias=False),
    "symmetric padding with a stride": nn.Conv2d(4, 5, 3, 2, 1),
    "uneven padding before a stride": chain(nn.ZeroPad2d((0, 1, 1, 1)), nn.Conv2d(4, 5, 3, 2)),
    "same with an even kernel": nn.Conv2d(4, 5, 4, padding="same"),
    "same with dilation": nn.Conv2d(4, 5, (3, 2), padding="same", dilation=(2, 3)),
    "stride with dilation": nn.Conv2d(4, 5, 3, 2, 2, dilation=2),
    "max pool padding": chain(f(lambda x: x - 9), nn.MaxPool2d(3, 2, 1)),
    "zeros before a max pool": chain(f(lambda x: x - 2), nn.ZeroPad2d(1), nn.MaxPool2d(3, 2)),
    "minus infinity before a max pool": f(lambda x: F.max_pool2d(F.pad(x - 9, (0, 1, 1, 1), value=-math.inf), 3, 2)),
    "average counts padding": nn.AvgPool2d(3, 2, 1),
    "average leaves padding out": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "max ceil_mode": nn.MaxPool2d(3, 2, ceil_mode=True),
    "ceil_mode drops a window": (nn.MaxPool2d(2, 2, 1, ceil_mode=True), (2, 5, 6)),
    "average ceil_mode": nn.AvgPool2d(3, 2, ceil_mode=True),
    "average ceil_mode counts padding": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "average ceil_mode leaves padding out": nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "average with a divisor": nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5),
    "dilated max pool": nn.MaxPool2d((2, 3), 2, 1, dilation=2, ceil_mode=True),
    "unpooling, with ties": f(unpool),
    "pools without channels": f(
        lambda x: [F.avg_pool1d(x.flatten(1), 3), F.max_pool2d(x[:, 0], 2), F.adaptive_avg_pool1d(x.flatten(1), 5)]
    ),
    "patches": nn.Unfold((2, 3), dilation=(2, 1), padding=1, stride=2),
    "the batch size as a number": f(lambda x: torch.cat([x, torch.ones(len(x), 1, 9, 8)], 1).view(len(x), -1)),
    "more arithmetic": f(lambda x: [(x.abs() + 1).log2(), x.lerp(x.sin(), 0.3), F.cosine_similarity(x, x.cos())]),
    "spectral norm": chain(
        nn.utils.spectral_norm(nn.Conv2d(4, 3, 3)), parametrizations.spectral_norm(nn.Conv2d(3, 3, 3))
    ),
    "dropout in place": chain(nn.Conv2d(4, 3, 3), nn.Dropout(inplace=True), nn.Dropout2d(inplace=True)),
    "adaptive pools from and to one pixel": (
        f(lambda x: [pool(x, (3, 1, 2)) for pool in (F.adaptive_max_pool3d, F.adaptive_avg_pool3d)]),
        (2, 1, 4, 5),
    ),
    "adaptive average": (nn.AdaptiveAvgPool2d((4, 7)), (3, 10, 5)),
    "adaptive max": nn.AdaptiveMaxPool2d((4, None)),
    "flatten, then dense": chain(nn.Flatten(), nn.Linear(288, 5)),
    "flatten in another order": Net(
        lambda m, x: m.fc(x.permute(0, 3, 2, 1).reshape(x.size(0), -1)), fc=nn.Linear(288, 5)
    ),
    "flatten as an output": nn.Flatten(),
    "reshape": f(lambda x: x.reshape(-1, 6, 16, 3)),
    "dense, then reshape": (chain(nn.Linear(7, 24), nn.Unflatten(1, (2, 3, 4)), nn.Conv2d(2, 3, 2)), (7,)),
    "square dense": (nn.Linear(6, 6), (6,)),
    "dense on images": chain(nn.Conv2d(4, 4, 1), nn.Linear(8, 3)),
    "softmax over width": nn.Softmax(-1),
    "softmax over channels": nn.LogSoftmax(1),
    "layer norm over width": nn.LayerNorm(8),
    "layer norm over the sample": nn.LayerNorm(IMAGE, eps=0.1),
    "layer norm over channels": Net(
        lambda m, x: m.norm(x.movedim(1, -1)).movedim(-1, 1), norm=nn.LayerNorm(4, bias=False)
    ),
    "batch norm epsilon": nn.BatchNorm2d(4, eps=0.3),
    "batch norm without affine": nn.BatchNorm2d(4, affine=False),
    "group norm": nn.GroupNorm(2, 4, eps=0.1),
    "instance norm": nn.InstanceNorm2d(4, affine=True),
    "instance norm with statistics": nn.InstanceNorm2d(4, track_running_stats=True),
    "depthwise with a multiplier": nn.Conv2d(4, 12, 3, groups=4),
    "separable": chain(nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False), nn.Conv2d(4, 6, 1)),
    "groups": nn.Conv2d(4, 6, 3, groups=2),
    "transposed": nn.ConvTranspose2d(4, 4, (3, 2), 2),
    "transposed with output padding": nn.ConvTranspose2d(4, 5, 3, 2, 1, output_padding=1),
    "transposed past its end": nn.ConvTranspose2d(4, 5, 2, 3, output_padding=2),
    "transposed with groups and dilation": nn.ConvTranspose2d(4, 6, 3, 2, 1, groups=2, dilation=2),
    "nearest by a whole factor": nn.Upsample(scale_factor=(2, 3)),
    "nearest to a size": nn.Upsample((13, 5)),
    "nearest-exact": (nn.Upsample((25, 7), mode="nearest-exact"), (2, 10, 5)),
    "nearest by an odd factor": nn.Upsample(scale_factor=1.7),
    "bilinear": nn.Upsample((13, 5), mode="bilinear"),
    "bilinear by an odd factor": nn.Upsample(scale_factor=1.7, mode="bilinear"),
    "bilinear with aligned corners": nn.UpsamplingBilinear2d(scale_factor=2),
    "bilinear with antialiasing": f(lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True)),
    "bicubic": nn.Upsample((13, 15), mode="bicubic"),
    "bicubic with antialiasing": f(lambda x: F.interpolate(x, (13, 5), mode="bicubic", antialias=True)),
    "local response norm": nn.LocalResponseNorm(4, alpha=0.5, k=2),
    "hard sigmoid": nn.Hardsigmoid(),
    "leaky relu's default": nn.LeakyReLU(),
    "prelu": chain(nn.PReLU(4), nn.PReLU()),
    "gelu": nn.GELU(),
    "gelu with tanh": nn.GELU("tanh"),
    "relu6": f(lambda x: F.relu6(4 * x) + F.hardtanh(4 * x, 0, 6)),
    "threshold": nn.Threshold(0.5, -2.0),
    "pixel shuffle": (nn.PixelShuffle(2), (12, 3, 4)),
    "pixel unshuffle": (nn.PixelUnshuffle(2), (3, 4, 6)),
    "channel shuffle": (chain(nn.ChannelShuffle(3), f(shuffle), nn.Conv2d(12, 2, 1)), (12, 3, 4)),
    "a vector broadcasts along the width": (f(lambda x: x * torch.arange(4.0)), (4, 4, 4)),
    "normalising by channel": f(
        lambda x: (x - torch.tensor([1.0, 2, 3, 4]).view(1, -1, 1, 1)) / torch.arange(1, 5)[:, None, None]
    ),
    # Other ranks
    "1-D": (
        chain(
            nn.Conv1d(3, 4, 4, 2, 1),
            nn.BatchNorm1d(4),
            nn.MaxPool1d(2),
            nn.AvgPool1d(3, 1, 1),
            nn.Upsample(9, mode="linear"),
            nn.ConvTranspose1d(4, 2, 3, 2),
            nn.AdaptiveAvgPool1d(4),
        ),
        (3, 21),
    ),
    "3-D": (
        chain(
            nn.Conv3d(2, 4, (1, 2, 3), padding=1),
            nn.BatchNorm3d(4),
            nn.MaxPool3d(2),
            nn.Upsample(scale_factor=2, mode="trilinear"),
            nn.AvgPool3d(2),
            nn.ConvTranspose3d(4, 2, 2),
        ),
        (2, 4, 5, 6),
    ),
    "vectors": (chain(nn.BatchNorm1d(5), nn.PReLU(5), nn.Linear(5, 3, bias=False), nn.Softmax(1)), (5,)),
    "sequences": (chain(nn.Linear(5, 3), nn.LayerNorm(3), nn.RMSNorm(3)), (7, 5)),
    # Padding
    **{
        f"{mode} padding": nn.Conv2d(4, 3, 3, padding=(1, 2), padding_mode=mode)
        for mode in ("reflect", "replicate", "circular")
    },
    "padding channels with a value": f(lambda x: F.pad(x, (1, 0, 0, 2, 2, 1), value=0.5)),
    "negative padding": f(lambda x: F.pad(x, (-1, 2, 1, -3))),
    # Functions
    "activations": Net(
        lambda m, x: [layer(x) for layer in m.layers],
        layers=nn.ModuleList(
            [
                nn.ReLU(),
                nn.ELU(0.7),
                nn.CELU(0.7),
                nn.SELU(),
                nn.SiLU(),
                nn.Mish(),
                nn.Sigmoid(),
                nn.LogSigmoid(),
                nn.Tanh(),
                nn.Hardswish(),
                nn.Hardtanh(),
                nn.Softplus(),
                nn.Softplus(3),
                nn.Softsign(),
                nn.Tanhshrink(),
                nn.Hardshrink(),
                nn.Softshrink(),
                nn.RReLU(),
                nn.GLU(1),
                nn.Softmin(1),
                nn.Softmax2d(),
                nn.AlphaDropout(),
            ]
        ),
    ),
    "math": f(
        lambda x: [
            x.abs().sqrt(),
            (x.square() + 1).rsqrt(),
            x.exp().log1p(),
            (x.abs() + 1).log(),
            x.erf(),
            x.sin(),
            x.cos(),
            -x,
            x.sign(),
            x.floor(),
        ]
    ),
    "arithmetic": f(
        lambda x: [
            1 - x,
            2 / (x**2 + 1),
            x**3,
            2**x,
            torch.add(x, x.cos(), alpha=3),
            torch.addcmul(x, x, x, value=2),
            sum([x, x]),
            x.double().float(),
        ]
    ),
    "limits": f(
        lambda x: [
            x.clamp(min=0.5),
            x.clamp_max(1),
            x.clip(-1, 2),
            torch.max(x, -x),
            torch.minimum(x, x.sin()),
            x.clamp(x.sin(), x.cos() + 2),
        ]
    ),
    "choices": f(
        lambda x: [torch.where(x > 0, x, x / 4), x.masked_fill((x <= 1) & ~(x < -1), 3.0), x * (x >= 0.5).float()]
    ),
    "booleans": f(
        lambda x: [((x > 0) + (x > -1)).float(), ((x.ceil() == 1) | (x.relu() != 0)).float(), x + (x > 0).sum(1, True)]
    ),
    "whole numbers": f(
        lambda x: [
            x + torch.full_like(x, 2.7, dtype=torch.long),
            x + torch.empty_like(x, dtype=torch.long).copy_(torch.tensor(2.7)),
            x * torch.arange(8).float(),
        ]
    ),
    "data": f(lambda x: x.data * 2),
    "a transform that checks its constants": chain(transforms.Normalize([0.1, 0.2, 0.3, 0.4], [0.5, 1, 2, 3])),
    "a branch on a buffer": Net(lambda m, x: x * m.gain.item() if m.gain > 0 else x, gain=nn.Buffer(torch.tensor(3.0))),
    "rarer functions": f(lambda x: [x.expm1(), (x / 4).sigmoid().logit(), torch.hstack([x, x.sin()])]),
    "rotations": f(lambda x: [x.rot90(k, (2, -1)) for k in (1, 2, -1)]),
    "distances": Net(
        lambda m, x: [F.pairwise_distance(x, x.sin(), 1, 0.1), F.cosine_similarity(x[:, None], m.centres, 2)],
        centres=weight(3, 4, 1, 1),
    ),
    "bilinear form": Net(lambda m, x: m.form(x, x[..., :3].sin()), form=nn.Bilinear(8, 3, 2)),
    "pruned": chain(prune.l1_unstructured(nn.Conv2d(4, 3, 3), "weight", 0.3)),
    "a fixed mask": f(lambda x: x.masked_fill(torch.eye(9, 8, dtype=torch.bool), -math.inf).softmax(-1)),
    "reductions": f(
        lambda x: [
            x.mean((2, 3)),
            x.sum(1),
            x.amax((1, 3), keepdim=True),
            x.max(2).values,
            x.min(1, keepdim=True)[0],
            x.flatten(2).mean(2),
            x.logsumexp(1),
        ]
    ),
    "spreads": f(
        lambda x: [x.var(1), x.std((2, 3), unbiased=False), *torch.var_mean(x, 1, correction=2, keepdim=True)]
    ),
    "norms": f(
        lambda x: [
            F.normalize(x),
            x.norm(1, 2),
            x.norm(dim=(2, 3)),
            torch.linalg.vector_norm(x, math.inf, 1),
            F.lp_pool2d(x, 2, 2),
        ]
    ),
    # Moving values
    "slices": f(
        lambda x: [x[:, 1:3, ::2, -3:], x[:, 0], x[..., -1], x[:, None, :, 2], x.narrow(2, -4, 2), x[:, [2, 0]]]
    ),
    "splits": f(lambda x: [*x.chunk(3, 2), *x.split([1, 3], 1), *x.tensor_split(3, 3), x.unbind(1)[2]]),
    "joins": f(lambda x: [torch.cat([x, x.sin()], 2), torch.stack([x, x.cos()], 1).sum(1), torch.stack([x, -x], -1)]),
    "takes": f(
        lambda x: [
            x.flip(1, 3),
            x.roll((1, -2), (2, 3)),
            x.repeat(1, 2, 1, 1),
            x.repeat_interleave(2, 1),
            x.unfold(2, 3, 2),
        ]
    ),
    "expand": f(lambda x: torch.cat([x, x.mean((2, 3), keepdim=True).expand_as(x)], 1)),
    "zeros with a batch": f(
        lambda x: [torch.cat([x, torch.zeros(x.size(0), 2, 9, 8)], 1), x + torch.full_like(x, 2), x.new_ones(9, 8) * x]
    ),
    "coordinates": f(lambda x: torch.cat([x, torch.linspace(-1, 1, 8).expand(x.size(0), 1, 9, 8)], 1)),
    "windows merged with the batch": Net(windows, conv=nn.Conv2d(4, 4, 3, padding=1)),
    # Free weights and products
    "layer scale": Net(lambda m, x: x * m.gamma.view(1, -1, 1, 1) + m.shift, gamma=weight(4), shift=weight(1, 4, 9, 8)),
    "scalar weight": Net(lambda m, x: x * m.gain + m.gain.exp(), gain=weight()),
    "class token": Net(
        lambda m, x: torch.cat([m.token.expand(x.shape[0], -1, -1), tokens(x)], 1), token=weight(1, 1, 4)
    ),
    "weight norm": Net(lambda m, x: m.conv(x), conv=chain(parametrizations.weight_norm(nn.Conv2d(4, 3, 3)))),
    "matrix of weights": Net(
        lambda m, x: [tokens(x) @ m.w, m.w.t() @ x.flatten(2), torch.addmm(m.b, x.mean((2, 3)), m.w)],
        w=weight(4, 3),
        b=weight(3),
    ),
    "gram matrix": f(lambda x: torch.bmm(x.flatten(2), tokens(x))),
    "einsum": Net(
        lambda m, x: [torch.einsum("bchw,cd->bdhw", x, m.w), torch.einsum("...i,...i", x, x)], w=weight(4, 3)
    ),
    "causal attention": f(lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True)),
    "multi-head attention": attend(need_weights=False),
    "multi-head attention with its weights": attend(need_weights=True),
    "transformer layer": (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), (5, 4)),
}


@pytest.mark.parametrize("name", ROWS)
def test_op(name):
    module, shape = ROWS[name] if isinstance(ROWS[name], tuple) else (ROWS[name], IMAGE)
    assert_converts(module, shape)
