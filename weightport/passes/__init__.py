"""Exact rewrites that make a model faster in inference, and unfit for training."""

from collections.abc import Callable

from weightport.ir.model import Framework, Model
from weightport.passes.drop_idle import drop_idle
from weightport.passes.fold_affine import fold_backwards, fold_forwards
from weightport.passes.fold_padding import fold_padding
from weightport.passes.merge_siblings import merge_siblings
from weightport.passes.move_pools import move_pools
from weightport.passes.tidy_blocks import tidy_blocks

__all__ = ["PASSES", "optimize"]

_FOLDS = (drop_idle, fold_padding, fold_backwards, fold_forwards, move_pools)
PASSES: dict[Framework, tuple[Callable[[Model], Model], ...]] = {
    "torch": (*_FOLDS, merge_siblings, tidy_blocks),
    "keras": (*_FOLDS, tidy_blocks),
}


def optimize(model: Model, framework: Framework) -> Model:
    """Apply the rewrites that pay in this framework. A node keeps its `origin` only if it keeps its values."""
    for rewrite in PASSES[framework]:
        model = rewrite(model)
    return model
