"""The networks without a stock class, written straight in PyTorch from their descriptions."""

import torch
from torch import nn


def lenet():
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]
    head = [nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10), nn.Softmax(1)]
    return nn.Sequential(*features, *head)


class PenRecogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.prototypes = nn.Parameter(torch.zeros(95, 84))
        self.a, self.b, self.c = nn.Conv2d(5, 8, 3), nn.Conv2d(8, 25, 5), nn.Conv2d(25, 84, 4)

    def forward(self, x):
        x = self.c(self.b(nn.functional.avg_pool2d(self.a(x).tanh(), 2)).tanh()).tanh()
        return torch.cdist(x.mean((2, 3)), self.prototypes, compute_mode="donot_use_mm_for_euclid_dist") ** 2


def alexnet_2012():
    def conv(*arguments, **options):
        return nn.Sequential(nn.Conv2d(*arguments, **options), nn.ReLU())

    lrn, pool = nn.LocalResponseNorm(5, alpha=5 * 1e-4, beta=0.75, k=2), nn.MaxPool2d(3, 2)
    return nn.Sequential(
        *(nn.ZeroPad2d(2), conv(3, 96, 11, 4), lrn, pool, conv(96, 256, 5, padding=2, groups=2), lrn, pool),
        *(conv(256, 384, 3, 1, 1), conv(384, 384, 3, 1, 1, groups=2), conv(384, 256, 3, 1, 1, groups=2), pool),
        *(nn.Flatten(), nn.Linear(9216, 4096), nn.ReLU(), nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(4096, 1000), nn.Softmax(1)),
    )


def vgg_flowers():
    """With all its norms declared after its convolutions."""

    class VGG(nn.Module):
        def __init__(self):
            super().__init__()
            widths = [3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6]
            self.convs = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 3) for i in range(13))
            self.norms = nn.ModuleList(nn.BatchNorm2d(width, 1e-3) for width in (64, 128, 256, 512, 512))
            self.dense = nn.ModuleList([nn.Linear(512, 4096), nn.Linear(4096, 4096), nn.Linear(4096, 17)])

        def forward(self, x):
            norms = dict(zip((1, 3, 6, 9, 12), self.norms, strict=True))
            for i, conv in enumerate(self.convs):
                x = conv(x).relu()
                x = norms[i](nn.functional.max_pool2d(x, 2)) if i in norms else x
            return self.dense[2](self.dense[1](self.dense[0](x.flatten(1)).relu()).relu()).softmax(1)

    return VGG()


class Capsules(nn.Module):
    """Procedure 1 of Sabour et al. 2017."""

    def __init__(self, rounds=3):
        super().__init__()
        self.rounds, self.first, self.second = rounds, nn.Conv2d(1, 256, 9), nn.Conv2d(256, 256, 9, 2)
        self.W = nn.Parameter(torch.zeros(1, 1152, 10, 16, 8))

    @staticmethod
    def squash(s):
        norm = s.norm(dim=-1, keepdim=True)
        return norm**2 / (1 + norm**2) * s / norm

    def forward(self, x):
        u = self.squash(self.second(self.first(x).relu()).permute(0, 2, 3, 1).reshape(len(x), 1152, 8))
        predictions = (self.W @ u[:, :, None, :, None]).squeeze(-1)
        b = torch.zeros_like(predictions[..., :1])
        for _ in range(self.rounds):
            v = self.squash((b.softmax(dim=2) * predictions).sum(dim=1, keepdim=True))
            b = b + (predictions * v).sum(dim=-1, keepdim=True)
        return v.squeeze(1).norm(dim=-1)


lenet_pen, capsnet = PenRecogniser, Capsules
