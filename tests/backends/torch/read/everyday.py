"""Modules written the way people write them. `SHAPES` has the input of each."""

import dataclasses
from collections import namedtuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 10, kernel_size=5)
        self.conv2 = nn.Conv2d(10, 20, kernel_size=5)
        self.conv2_drop = nn.Dropout2d()
        self.fc1 = nn.Linear(320, 50)
        self.fc2 = nn.Linear(50, 10)

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv1(x), 2))
        x = F.relu(F.max_pool2d(self.conv2_drop(self.conv2(x)), 2))
        x = F.relu(self.fc1(x.view(-1, 320)))
        x = F.dropout(x, training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


class DoubleConv(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(
            *(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)),
            *(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)),
        )


class Up(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = DoubleConv(inputs + outputs, outputs)

    def forward(self, x, skip):
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        dy, dx = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        return self.conv(torch.cat([skip, x], dim=1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.downs = nn.ModuleList([DoubleConv(3, 4), DoubleConv(4, 8)])
        self.pool = nn.MaxPool2d(2)
        self.bottom = DoubleConv(8, 16)
        self.ups = nn.ModuleList([Up(16, 8), Up(8, 4)])
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = self.pool(skips[-1])
        x = self.bottom(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return torch.sigmoid(self.head(x))


class SE(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Sequential(nn.Linear(channels, 4), nn.ReLU(), nn.Linear(4, channels), nn.Sigmoid())

    def forward(self, x):
        b, c, _, _ = x.size()
        return x * self.fc(self.pool(x).view(b, c)).view(b, c, 1, 1).expand_as(x)


class CBAM(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.mlp = nn.Sequential(nn.Conv2d(channels, 4, 1), nn.ReLU(), nn.Conv2d(4, channels, 1))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x):
        x = x * torch.sigmoid(self.mlp(F.adaptive_avg_pool2d(x, 1)) + self.mlp(F.adaptive_max_pool2d(x, 1)))
        pooled = torch.cat((torch.max(x, 1)[0].unsqueeze(1), torch.mean(x, 1).unsqueeze(1)), dim=1)
        return x * self.spatial(pooled).sigmoid()


class ECA(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x):
        y = F.adaptive_avg_pool2d(x, 1)
        return x * self.conv(y.squeeze(-1).transpose(-1, -2)).transpose(-1, -2).unsqueeze(-1).sigmoid()


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, 2, 1)
        self.se, self.cbam, self.eca = SE(8), CBAM(8), ECA()
        self.fc = nn.Linear(8, 5)

    def forward(self, x):
        x = self.eca(self.cbam(self.se(self.stem(x))))
        return self.fc(F.avg_pool2d(x, x.size()[3]).squeeze())


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.ConvTranspose2d(10, 16, 4, 1, 0, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
            *(nn.ConvTranspose2d(16, 8, 4, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)),
            *(nn.ConvTranspose2d(8, 3, 4, 2, 1, bias=False), nn.Tanh()),
        )

    def forward(self, input):
        return self.main(input)


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.utils.spectral_norm(nn.Conv2d(3, 8, 4, 2, 1)), nn.LeakyReLU(0.2, inplace=True)),
            *(nn.Conv2d(8, 16, 4, 2, 1, bias=False), nn.InstanceNorm2d(16), nn.LeakyReLU(0.2, inplace=True)),
            *(nn.Conv2d(16, 1, 4, 1, 0, bias=False), nn.Sigmoid()),
        )

    def forward(self, input):
        return self.main(input).view(-1, 1).squeeze(1)


class SuperResolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.Tensor([0.44, 0.43, 0.40]).view(1, 3, 1, 1)
        self.conv1 = nn.Conv2d(3, 8, 5, padding=5 // 2, padding_mode="replicate")
        self.conv2 = nn.Conv2d(8, 8, 3, padding=1)
        self.conv3 = nn.Conv2d(8, 3 * 3**2, 3, padding=1)
        self.act = nn.PReLU()
        self.pixel_shuffle = nn.PixelShuffle(3)

    def forward(self, x):
        self.mean = self.mean.type_as(x)
        y = self.act(self.conv1(x - self.mean))
        residual = self.act(self.conv2(y)).mul(0.1)
        residual += y
        y = self.pixel_shuffle(self.conv3(residual))
        return (y + F.interpolate(x, scale_factor=3, mode="bicubic")).clamp_(0, 1)


class Detector(nn.Module):
    """It makes its grids at the first call and keeps them."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(12, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)])
        self.heads = nn.ModuleList(nn.Conv2d(8, 3 * 7, 1) for _ in range(2))
        self.register_buffer("anchors", torch.arange(1.0, 13).view(2, 1, 3, 1, 1, 2))
        self.grids = [torch.empty(0)] * 2

    def forward(self, x):
        x = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
        boxes = []
        for i, (stage, head) in enumerate(zip(self.stages, self.heads, strict=True)):
            x = F.silu(stage(x))
            bs, _, ny, nx = x.shape
            y = head(x).view(bs, 3, 7, ny, nx).permute(0, 1, 3, 4, 2).contiguous().sigmoid()
            if self.grids[i].shape[2:4] != (ny, nx):
                yv, xv = torch.meshgrid(torch.arange(ny), torch.arange(nx), indexing="ij")
                self.grids[i] = torch.stack((xv, yv), 2).view(1, 1, ny, nx, 2).float().to(x.device)
            y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + self.grids[i]) * 4 * 2**i
            y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * self.anchors[i]
            boxes.append(y.view(bs, -1, 7))
        return torch.cat(boxes, 1)


class Temporal(nn.Module):
    """Causal convolutions over a sequence that has its features last."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.utils.weight_norm(nn.Conv1d(3, 8, 3, padding=2))
        self.conv2 = nn.utils.weight_norm(nn.Conv1d(8, 8, 3, padding=4, dilation=2))
        self.linear = nn.Linear(8, 2)

    def forward(self, x):
        x = self.conv1(x.transpose(1, 2))[:, :, :-2].contiguous().relu()
        x = x + self.conv2(x)[:, :, :-4].relu()
        return self.linear(x[:, :, -1])


class Voxels(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv3d(1, 4, 3), nn.BatchNorm3d(4), nn.ELU(), nn.MaxPool3d((1, 2, 2)))
        self.dropout = nn.Dropout3d(0.2)
        self.fc = nn.Linear(4 * 4 * 4 * 4, 3)

    def forward(self, x):
        x = self.dropout(self.features(x))
        return self.fc(x.view(-1, np.prod(x.size()[1:])))


class Lazy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5))


Distances = namedtuple("Distances", "distance score")


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 6))
        self.out = nn.Linear(6, 1)

    def forward(self, left, right):
        a, b = self.tower(left), self.tower(right)
        return Distances(F.pairwise_distance(a, b), self.out(torch.abs(a - b)))


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


@dataclasses.dataclass
class Prediction:
    logits: torch.Tensor
    embedding: torch.Tensor
    loss: torch.Tensor | None = None


class Retrieval(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.p = nn.Parameter(torch.ones(1) * 3)
        self.centres = nn.Parameter(torch.randn(5, 8))

    def forward(self, x, labels=None):
        x = Swish.apply(checkpoint(self.conv, x, use_reentrant=False))
        x = F.avg_pool2d(x.clamp(min=1e-6).pow(self.p), (x.size(-2), x.size(-1))).pow(1.0 / self.p).flatten(1)
        logits = 30 * F.linear(F.normalize(x), F.normalize(self.centres))
        return Prediction(logits, x, None if labels is None else F.cross_entropy(logits, labels))


class Video(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(2), nn.Flatten())
        self.fc = nn.Linear(16, 3)

    def forward(self, clip):
        b, t, c, h, w = clip.shape
        return self.fc(self.cnn(clip.view(b * t, c, h, w)).view(b, t, -1).mean(1))


SHAPES = {
    Digits: [(1, 28, 28)],
    UNet: [(3, 21, 18)],
    Attentive: [(3, 16, 16)],
    Generator: [(10, 1, 1)],
    Discriminator: [(3, 16, 16)],
    SuperResolution: [(3, 9, 8)],
    Detector: [(3, 32, 24)],
    Temporal: [(20, 3)],
    Voxels: [(1, 6, 10, 10)],
    Lazy: [(3, 8, 8)],
    Siamese: [(1, 8, 8), (1, 8, 8)],
    Retrieval: [(3, 9, 9)],
    Video: [(4, 3, 8, 8)],
}
