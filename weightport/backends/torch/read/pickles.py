"""Files from `torch.save`, opened with `weights_only=True` so that nothing in them runs."""

import io
import pickletools
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from weightport.errors import WeightportError, require
from weightport.limits import MAX_CONFIG_BYTES, check_limit

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights", "params")
_DEPTH = 4  # how deep a state dict may be wrapped
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LEGACY_HEADERS = 3  # the pickles before the content: magic number, protocol and system


class _Inert(list[Any]):
    """Stands in for a class or function that a checkpoint names, such as those of its hyper-parameters."""

    is_module = False

    def __init__(self, *arguments: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.is_module = isinstance(state, dict) and "_modules" in state


class _InertMapping:
    """The same for mappings, as torch's unpickler sets items on built-in ones only."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _archived(path: Path) -> dict[str, zipfile.ZipInfo]:
    with zipfile.ZipFile(path) as archive:
        return {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}


def _is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(32)
    return head[:1] == b"\x80" and _LEGACY_MAGIC in head


def is_pickle(path: Path) -> bool:
    """Whether `torch.save` wrote this file, in either of its formats."""
    try:
        return _is_legacy(path) or "data.pkl" in _archived(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        with path.open("rb") as file:  # a truncated archive still begins with its first entry's name
            head = file.read(512)
        return head.startswith(b"PK") and b"/data.pkl" in head


def _stand_ins(stream: IO[bytes]) -> dict[str, type]:
    """A stand-in for each name in a pickle, found by following what its instructions do to the stack."""
    found: dict[str, type] = {}
    stack: list[object] = []  # for each object, the name of what made it
    memo: dict[object, object] = {}
    for opcode, argument, _ in pickletools.genops(stream):
        before = opcode.stack_before
        if opcode.name.endswith("PUT"):
            memo[argument] = stack[-1]
            continue
        if pickletools.markobject in before:
            while stack.pop() is not pickletools.markobject:
                pass
            before = before[: before.index(pickletools.markobject)]
        taken = [stack.pop() for _ in before]
        maker = taken[-1] if opcode.name in ("REDUCE", "NEWOBJ", "BUILD", "SETITEM", "SETITEMS") else None
        if opcode.name == "GLOBAL":
            maker = str(argument)
            found.setdefault(maker, _Inert)
        elif opcode.name.endswith("GET"):
            maker = memo.get(argument)
        elif opcode.name.startswith("SETITEM") and isinstance(maker, str):
            found[maker] = _InertMapping
        stack += [kind if kind is pickletools.markobject else maker for kind in opcode.stack_after]
    return found


def _names(path: Path) -> dict[str, type]:
    if _is_legacy(path):
        with path.open("rb") as file:
            names = [_stand_ins(file) for _ in range(_LEGACY_HEADERS + 1)][-1]
        if any(name.startswith("torch.nn.modules.") for name in names):  # this format stores their source code too
            raise _whole_model(path, "a pickled whole model", _trusting_load(path))
        return names
    entries = _archived(path)
    if "constants.pkl" in entries:
        raise _whole_model(path, "a TorchScript archive", f"torch.jit.load({str(path)!r})")
    check_limit(f"The size of the index of {path}", entries["data.pkl"].file_size, MAX_CONFIG_BYTES)
    with zipfile.ZipFile(path) as archive:
        return _stand_ins(io.BytesIO(archive.read(entries["data.pkl"])))


def _trusting_load(path: Path) -> str:
    return f"torch.load({str(path)!r}, map_location='cpu', weights_only=False)"


def _whole_model(path: Path, what: str, loader: str) -> WeightportError:
    return WeightportError(
        f"{path} is {what}, which is code, and weightport runs none from a file. If you trust it, save its weights:\n"
        f"  model = {loader}\n"
        f"  torch.save(model.state_dict(), 'weights.pth')\n"
        "Then convert the callable that builds the model, with `--weights weights.pth`."
    )


def _load(path: Path) -> Any:
    import torch
    from torch._utils import IMPORT_MAPPING, NAME_MAPPING

    try:
        stand_ins = []
        for spelled, stand_in in _names(path).items():
            module, _, name = spelled.partition(" ")  # protocol 2 spells names as Python 2 did
            module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
            stand_ins.append((stand_in, f"{module}.{name}"))
        # What torch itself allows takes precedence over a stand-in.
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
            mmap = not _is_legacy(path) and _is_stored(path)
            with path.open("rb") as file:  # given a path, torch goes by its extension
                return torch.load(path if mmap else file, map_location="cpu", weights_only=True, mmap=mmap)
    except WeightportError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error.__context__ or error).strip().partition("\n")[0]
        raise WeightportError(
            f"{path} cannot be read as a checkpoint of plain tensors ({reason or type(error).__name__}). It is damaged "
            "or holds code. Fetch it again, or save it anew with `torch.save(model.state_dict(), path)`."
        ) from None


def _is_stored(path: Path) -> bool:
    """Whether torch can map the file: it would take compressed bytes for values, and goes by the extension."""
    return path.suffix != ".safetensors" and not any(entry.compress_type for entry in _archived(path).values())


def _state_dicts(content: Any, depth: int = 0) -> dict[str, Any]:
    """The candidates for the state dict, by the entry that holds them. A pickled module is one too."""
    import torch

    if isinstance(content, _Inert) and content.is_module:
        return {"": content}
    if not isinstance(content, Mapping) or depth > _DEPTH:
        return {}
    inner = {key: _state_dicts(value, depth + 1) for key, value in content.items() if isinstance(key, str)}
    inner = {key: found for key, found in inner.items() if found and "optim" not in key.lower()}
    if usual := next((key for key in _WRAPPERS if key in inner), None):
        inner = {usual: inner[usual]}
    own = {key: value for key, value in content.items() if isinstance(key, str) and isinstance(value, torch.Tensor)}
    if own and not usual and (not inner or any("." in key for key in own)):
        return {"": own}
    return {f"[{key!r}]{rest}": state for key, found in inner.items() for rest, state in found.items()}


def read_pickle(path: Path) -> dict[str, Any]:
    """The state dict in a checkpoint, as torch tensors on the CPU."""
    require("torch", f"Reading the pickle {path}", "give the weights as .safetensors")
    found = _state_dicts(_load(path))
    states = {entry: state for entry, state in found.items() if isinstance(state, dict)}
    if found and not states:
        raise _whole_model(path, "a pickled whole model", _trusting_load(path) + next(iter(found)))
    if len(states) != 1:
        held = f"several state dicts, under {', '.join(states)}" if states else "no state dict"
        raise WeightportError(f"{path} holds {held}. Save the one to use with `torch.save(model.state_dict(), path)`.")
    return next(iter(states.values()))
