"""The one measure of how far two tensors are apart."""

import math

import numpy as np

from weightport.ir.weights import Array
from weightport.verification.report import Difference

NOT_FINITE_IN_SOURCE = "NaN or infinity in the source"
NOT_FINITE_IN_CONVERTED = "NaN or infinity in the converted model"
_HUGE = 1e38


def _size(array: Array) -> float:
    return abs(float(np.maximum(array.max(initial=0), -array.min(initial=0))))  # never -0.0


def without_masks(a: Array, b: Array) -> tuple[Array, Array]:
    """Zero where both have the same infinity or a finite stand-in for it, as in a max pool's padding or a mask."""
    if a.shape != b.shape or a.dtype.kind != "f" or not _size(a) > _HUGE:
        return a, b
    masked = (np.maximum(a, b) < -_HUGE) | (np.minimum(a, b) > _HUGE)
    return np.where(masked, 0, a), np.where(masked, 0, b)


def measure(names: tuple[str, str, str], a: Array, b: Array, limit: float, floor: float = 0.0) -> Difference:
    """`max|a - b| / max|a|` for the source's `a`. `floor` is the least size that `a` is taken to have."""
    a, b = (x if x.dtype.kind == "f" else x.astype(np.float64) for x in (a, b))
    size = _size(a)
    if a.shape != b.shape:
        return Difference(*names, math.inf, limit, remark=f"shape {list(a.shape)} against {list(b.shape)}")
    if not math.isfinite(size):
        return Difference(*names, math.inf, limit, remark=NOT_FINITE_IN_SOURCE)
    gap, size = _size(a - b), max(size, floor)
    if not math.isfinite(gap):
        return Difference(*names, math.inf, limit, remark=NOT_FINITE_IN_CONVERTED)
    if not size:
        return Difference(*names, math.inf if gap else 0.0, limit, remark="zero in the source only" if gap else "")
    spread = _size(np.ptp(a, axis=0)) / size if a.ndim and len(a) > 1 else 0.0
    return Difference(*names, gap / size, limit, spread)
