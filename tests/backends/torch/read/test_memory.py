"""In-place ops, and every tensor that shares storage with the one they change."""

import pytest
import torch
from torch import nn

from tests.backends.torch.read.parity import Net, assert_converts
from weightport.backends.torch.read import read_live
from weightport.errors import UnsupportedError

SHAPE = (4, 5, 6)


def another_name(_, x):
    y = z = x.sin()
    y += x
    return z * y


def module_in_place(m, x):
    x = m.conv(x)
    return m.relu(x) + x


def base_changes_under_a_view(_, x):
    x = x.sin()
    view = x.flatten(2)[:, 1:]
    x.relu_()
    return view


def view_changes_its_base(_, x):
    x = x.sin()
    x.permute(0, 2, 3, 1)[:, 1:3].mul_(3)
    x.view(x.size(0), -1)[:, 7:20] += 1
    return x


def copy_does_not(_, x):
    x = x.sin()
    x.transpose(1, 2).reshape(x.size(0), -1).relu_()
    return x


def one_of_two_chunks(_, x):
    x = x.sin()
    a, b = x.chunk(2, 1)
    a.relu_()
    return a + b, x


def assignment(_, x):
    y = x.clone()
    y[..., :2] = y[..., :2].sigmoid() * 2
    y[:, -1] = x[:, 0]
    y[:, 1, 2] = 7
    return y


def filling_zeros(_, x):
    y = torch.zeros(x.size(0), 6, 5, 6)
    y[:, 1:5] += x
    return y


def building_a_constant(_, x):
    mask = torch.zeros(5, 6)
    mask[1:, 2] = 3
    return x + mask


def through_dropout(m, x):
    x = x.sin()
    m.dropout(x).relu_()
    return x


def changing_the_input(_, x):
    x[:, 0] -= 1
    return x.div_(2)


def changing_shape(_, x):
    y = x.mean(1)
    y.unsqueeze_(1)
    return y.transpose_(2, 3).relu_()


def under_a_mask(_, x):
    x = x.sin()
    x[x < 0.2] = 3
    return x


def through_data(_, x):
    x = x.sin()
    x.data.clamp_(0, 0.5)
    x.data = x.data.cos()
    return x


CASES = [
    *(another_name, module_in_place, base_changes_under_a_view, view_changes_its_base, copy_does_not),
    *(one_of_two_chunks, assignment, filling_zeros, building_a_constant, through_dropout, changing_the_input),
    *(changing_shape, under_a_mask, through_data),
]


@pytest.mark.parametrize("forward", CASES)
def test_in_place(forward):
    assert_converts(Net(forward, conv=nn.Conv2d(4, 4, 1), relu=nn.ReLU(inplace=True), dropout=nn.Dropout()), SHAPE)


def test_a_write_that_cannot_be_expressed_is_refused_only_if_it_is_read():
    def forward(m, x):
        y = x.sin()
        corner = y[:, :, ::2].relu_()
        return y if m.whole else corner

    assert_converts(Net(forward, whole=False), SHAPE)
    with pytest.raises(UnsupportedError, match="changes scattered elements"):
        read_live(Net(forward, whole=True), [SHAPE])


def masked(m, x):
    m.conv.weight.data *= m.mask
    return m.conv(x)


def constrained(m, x):
    m.conv.weight.data = torch.renorm(m.conv.weight.data, p=2, dim=0, maxnorm=0.3)
    return m.conv(x)


@pytest.mark.parametrize("forward", [masked, constrained])
def test_a_weight_that_each_call_constrains_is_no_state(forward):
    module = Net(forward, conv=nn.Conv2d(4, 4, 3), mask=nn.Buffer(torch.ones(3, 3).tril()))
    before = module.conv.weight.clone()
    read_live(module, [SHAPE])
    assert module.conv.weight.equal(before)
    assert assert_converts(module, SHAPE, calibrate=False).graph["conv"].trainable


def test_state_that_moves_with_each_call_is_refused_and_left_alone():
    module = Net(lambda m, x: x * m.count.add_(1), count=nn.Buffer(torch.ones(1)))
    with pytest.raises(UnsupportedError, match="changes 'count'"):
        read_live(module, [SHAPE])
    assert module.count == 1
