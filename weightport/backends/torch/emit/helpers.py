"""Source for the few layers that torch.nn lacks. A model gets those that it uses."""

HELPERS = {
    "SamePad": '''
class SamePad(nn.Module):
    """Pad as Keras' "same" does: by an amount that depends on the input, with any odd pixel last."""

    def __init__(self, window, stride, value=0.0):
        super().__init__()
        self.window, self.stride, self.value = window, stride, value

    def forward(self, x):
        padding = []
        for size, window, stride in zip(x.shape[2:], self.window, self.stride):
            total = max((size - 1) // stride * stride + window - size, 0)
            padding = [total // 2, total - total // 2, *padding]
        return nn.functional.pad(x, padding, value=self.value)
''',
    "PaddedAverage": '''
class PaddedAverage(nn.Module):
    """An average pool with uneven padding, which it does not count."""

    def __init__(self, pad, pool):
        super().__init__()
        self.pad, self.pool = pad, pool

    def forward(self, x):
        return self.pool(self.pad(x)) / self.pool(self.pad(torch.ones_like(x[:, :1])))
''',
    "without": '''
def without(name, norm):
    """Hold a norm's weight at 1 or its bias at 0, so that it is neither trained nor stored."""
    value = getattr(norm, name).detach()
    delattr(norm, name)
    norm.register_buffer(name, value, persistent=False)
    return norm
''',
    "FrozenBatchNorm": '''
class FrozenBatchNorm(nn.BatchNorm2d):
    """A batch norm, for any rank, that keeps to its stored statistics in training too."""

    def forward(self, x):
        return nn.functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )
''',
    "ChannelNorm": '''
class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of a channels-first tensor."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)
''',
    "Rescale": '''
class Rescale(nn.Module):
    """`x * scale + offset`, each with one value or one per channel."""

    def __init__(self, scale, offset=0.0):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale), persistent=False)
        self.register_buffer("offset", torch.tensor(offset), persistent=False)

    def forward(self, x):
        shape = [-1] + [1] * (x.ndim - 2)
        return x * self.scale.view(shape) + self.offset.view(shape)
''',
    "ElementwisePReLU": '''
class ElementwisePReLU(nn.Module):
    """A PReLU whose slopes vary with position."""

    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self, x):
        return torch.relu(x) - self.weight * torch.relu(-x)
''',
    "DropPath": '''
class DropPath(nn.Dropout):
    """Dropout of whole samples, also known as stochastic depth."""

    def forward(self, x):
        if not self.training:
            return x
        return x * super().forward(x.new_ones([x.shape[0]] + [1] * (x.ndim - 1)))
''',
}
