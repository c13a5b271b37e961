"""Matching a checkpoint's keys to a model's, and accounting for every one of them."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from weightport.errors import MisfitError
from weightport.ir.shapes import Ints
from weightport.ir.weights import Weight
from weightport.wording import abridged

Shapes = Mapping[str, Ints]

COUNTER = "num_batches_tracked"
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add, at any depth
_SHOWN = 8


def _parts(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split(".") if part not in _WRAPPERS)


def _joined(key: str) -> str:
    """Before PyTorch 0.4, a module could be named `norm.1`. Such names have since lost their dot."""
    return re.sub(r"(?<=[a-z])\.(\d+\.[^.]+)$", r"\1", key)


def _behind_prefix(longer: Iterable[str], shorter: Iterable[str]) -> dict[str, str]:
    """Pair keys of `shorter` with the keys of `longer` that are the same but for the one prefix that pairs most."""
    known = {_parts(key): key for key in shorter}
    pairs: dict[tuple[str, ...], dict[str, str]] = {}
    for key in longer:
        for parts in dict.fromkeys((_parts(key), _parts(_joined(key)))):
            for cut in range(max(len(parts) - 1, 1)):
                if parts[cut:] in known:
                    pairs.setdefault(parts[:cut], {}).setdefault(known[parts[cut:]], key)
    return pairs[max(pairs, key=lambda prefix: (len(pairs[prefix]), -len(prefix)))] if pairs else {}


def _as_matrix(shape: Ints) -> Ints:
    return (shape[0], math.prod(shape[1:]))


def _alone(shapes: Shapes, signature: Callable[[Ints], object]) -> dict[object, str]:
    """The weights that no other resembles, by their signature."""
    signatures = {key: signature(_as_matrix(shape)) for key, shape in shapes.items()}
    counts = Counter(signatures.values())
    return {value: key for key, value in signatures.items() if counts[value] == 1}


def _dense_by_shape(keys: Shapes, wanted: Shapes, fitted: dict[str, str]) -> None:
    """Pair dense layers that were saved under other names, or as convolutions, where shapes leave one choice."""
    # A layer that differs in its outputs alone is a classifier for other classes; `account` reports that by name.
    for signature in (lambda shape: shape, lambda shape: shape[1]):
        used = set(fitted.values())
        spare = _alone(
            {k: s for k, s in keys.items() if k.endswith(".weight") and len(s) > 1 and k not in used}, signature
        )
        empty = {k: s for k, s in wanted.items() if k.endswith(".weight") and len(s) == 2 and k not in fitted}
        for shape, name in _alone(empty, signature).items():
            if shape in spare:
                fitted[name] = spare[shape]
                bias, saved = (f"{key.removesuffix('weight')}bias" for key in (name, spare[shape]))
                if bias in wanted and saved in keys:
                    fitted[bias] = saved


def fit_keys(keys: Iterable[str] | Shapes, wanted: Iterable[str] | Shapes) -> dict[str, str]:
    """For each of the `wanted` keys that a checkpoint has, its key there.

    Where both arguments map keys to shapes, dense layers are also found under other names.
    """
    saved, needed = list(keys), list(wanted)
    names = set(saved)
    exact = {key: key for key in needed if key in names}
    if len(exact) == len(needed):
        return exact
    inverse = {name: key for key, name in _behind_prefix(needed, saved).items()}
    fitted = max(exact, _behind_prefix(saved, needed), inverse, key=len)
    if fitted and isinstance(keys, Mapping) and isinstance(wanted, Mapping):
        _dense_by_shape(keys, wanted, fitted)
    return fitted


def _listed(heading: str, entries: Sequence[str]) -> list[str]:
    return [f"  {heading}: {abridged(entries, _SHOWN)}"] if entries else []


def _fits(saved: Ints, wanted: Ints) -> bool:
    # A convolution that covers its whole input is a dense layer on that input, flattened channel by channel.
    dense = len(wanted) == 2 and len(saved) > 2 and _as_matrix(saved) == wanted
    return saved == wanted or dense or {saved, wanted} == {(), (1,)}


def account(
    saved: Mapping[str, Weight],
    wanted: Shapes,
    path: str | Path,
    droppable: Sequence[str],
    optional: Iterable[str] = (),
) -> tuple[dict[str, Weight], tuple[str, ...]]:
    """A checkpoint's weight for each wanted key, with notes; or one error for all that is missing, spare or misshapen.

    `droppable` names the modules that the checkpoint may have although the model has not.
    """
    shapes = {key: weight.shape for key, weight in saved.items() if key.rpartition(".")[2] != COUNTER}
    fitted = fit_keys(shapes, wanted)
    used, may_lack = set(fitted.values()), set(optional)
    spare = [key for key in shapes if key not in used]
    dropped = {key: name for key in spare for name in droppable if f".{name.strip('.')}." in f".{key}."}
    misshapen = [
        f"{key!r} is {list(shapes[key])}, not {list(wanted[name])}"
        for name, key in fitted.items()
        if not _fits(shapes[key], wanted[name])
    ]
    problems = [
        *_listed("missing from the file", [repr(key) for key in wanted if key not in fitted and key not in may_lack]),
        *_listed("left over in the file", [repr(key) for key in spare if key not in dropped]),
        *_listed("of another shape", misshapen),
    ]
    if problems:
        advice = (
            "Check that the weights belong to this network, and that its settings (--set) are those it was saved with."
        )
        raise MisfitError("\n".join([f"The weights in {path} do not fit the model:", *problems, advice]))

    notes = [
        f"Left out the checkpoint's {name.strip('.')!r}, which this model does not use."
        for name in dict.fromkeys(dropped.values())
    ]
    renamed = [
        f"{key.removesuffix('.weight')!r} as {name.removesuffix('.weight')!r}"
        for name, key in fitted.items()
        if name.endswith(".weight") and not any(_behind_prefix([a], [b]) for a, b in ((key, name), (name, key)))
    ]
    if renamed:
        notes.append(f"Matched dense layers by their shapes: read {', '.join(renamed)}.")
    weights = {name: saved[key] for name, key in fitted.items()}
    shaped = {name: w if w.shape == wanted[name] else w.reshape(wanted[name]) for name, w in weights.items()}
    return shaped, tuple(notes)
