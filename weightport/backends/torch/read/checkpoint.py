"""A checkpoint's tensors by name. Safetensors files are read without torch."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from weightport.backends.stamp import Stamp, check_unchanged, stamp_of
from weightport.backends.torch.read.pickles import is_pickle, read_pickle
from weightport.errors import WeightportError
from weightport.ir.weights import Array, Weight

_READABLE = {"F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8", "U64", "U32", "U16", "U8", "BOOL"}


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(9)
    return head[4:] == b"\0\0\0\0{"  # the length of the header, then its JSON


def sniff(path: str | Path) -> bool:
    """Whether a file is a PyTorch checkpoint, going by its content."""
    path = Path(path)
    return path.is_file() and (_is_safetensors(path) or is_pickle(path))


def to_array(tensor: Any) -> Array:
    """A torch tensor's values, without a copy where NumPy has its type."""
    tensor = tensor.detach().cpu()
    array: Array = (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()
    return array


def _unreadable(path: Path, key: str, kind: object) -> WeightportError:
    return WeightportError(
        f"{key!r} in {path} is {kind}. Save the model as plain floats, neither quantised nor sparse."
    )


def _safetensors(path: Path) -> dict[str, Weight]:
    from safetensors import SafetensorError, safe_open

    try:
        # Pages of a mapped file would stay resident, and memory would grow with the model.
        file: Any = safe_open(path, framework="numpy", backend="pread")
    except SafetensorError as error:
        raise WeightportError(f"{path} is a damaged safetensors file ({error}). Fetch or save it again.") from None
    weights = {}
    for key in file.offset_keys():
        entry = file.get_slice(key)
        if entry.get_dtype() not in _READABLE:
            raise _unreadable(path, key, f"of type {entry.get_dtype()}")
        if entry.get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the type)
        weights[key] = Weight(tuple(entry.get_shape()), partial(file.get_tensor, key), key)
    return weights


def _pickled(path: Path) -> dict[str, Weight]:
    tensors = read_pickle(path)
    for key, tensor in tensors.items():
        if tensor.is_quantized or tensor.is_complex() or tensor.is_meta or str(tensor.layout) != "torch.strided":
            raise _unreadable(path, key, f"a {tensor.dtype} tensor with layout {tensor.layout} on {tensor.device}")
    return {key: Weight(tuple(tensor.shape), partial(to_array, tensor), key) for key, tensor in tensors.items()}


def _if_unchanged(path: Path, stamp: Stamp, weight: Weight) -> Array:
    """Both formats read on demand, so a checkpoint that training saves again would give its new values."""
    check_unchanged(path, stamp, path)
    return weight.read()


def read_checkpoint(path: str | Path) -> dict[str, Weight]:
    """The state dict in a file, out of whatever wraps it. Keys are as saved: `fit_keys` renames them."""
    path = Path(path)
    try:
        stamp = stamp_of(path)
        if reader := _safetensors if _is_safetensors(path) else _pickled if is_pickle(path) else None:
            guard = partial(_if_unchanged, path.absolute(), stamp)
            return {key: replace(weight, read=partial(guard, weight)) for key, weight in reader(path).items()}
    except OSError as error:
        raise WeightportError(f"Cannot read {path}: {error.strerror or error}.") from None
    raise WeightportError(f"{path} is not a PyTorch checkpoint. Give a file from `torch.save` or safetensors.")
