"""The 1,000 classes of ImageNet (ILSVRC 2012): their WordNet ids, and torchvision's short names for them."""

from functools import cache
from pathlib import Path


@cache
def _column(index: int) -> tuple[str, ...]:
    rows = Path(__file__).with_name("imagenet.tsv").read_text(encoding="utf-8").splitlines()
    return tuple(row.split("\t")[index] for row in rows)


def imagenet_ids() -> tuple[str, ...]:
    return _column(0)


def imagenet_labels() -> tuple[str, ...]:
    return _column(1)
