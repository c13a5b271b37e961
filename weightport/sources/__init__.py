"""From whatever the user names to a `Model`: a zoo name, a model file, a callable, a graph or a live model."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from weightport.errors import MisfitError, WeightportError
from weightport.ir.model import Framework, Model, Source
from weightport.ir.shapes import Ints
from weightport.sources import callables, files
from weightport.sources.request import Request

InputShape = Sequence[int] | Sequence[Sequence[int]]  # one shape, or one for each input


def check_framework(framework: object, argument: str) -> None:
    if framework not in ("keras", "torch"):
        raise WeightportError(f"`{argument}` is 'keras' or 'torch', got {framework!r}.")


def shapes_of(given: InputShape | None) -> tuple[Ints, ...]:
    """One shape or several, as several."""
    shapes: Any = () if given is None else given
    try:
        if len(shapes) and not isinstance(shapes[0], Sequence):
            shapes = [shapes]
        found = tuple(tuple(map(operator.index, shape)) for shape in shapes)
        if all(size > 0 for shape in found for size in shape):
            return found
    except TypeError:
        pass
    raise WeightportError(f"An input shape has positive sizes and no batch, such as (3, 224, 224), got {given!r}.")


def _kind(name: str) -> Literal["file", "callable", "zoo"]:
    """A file comes before a network of the same name, but a folder after it, as outputs are often named so."""
    path = os.path.expanduser(name)
    if os.path.isfile(path):
        return "file"
    if callables.is_location(name):
        return "callable"
    from weightport.specs import NETWORKS

    looks_like_a_path = os.path.lexists(path) or "." in name or os.sep in name
    return "file" if looks_like_a_path and name.lower() not in NETWORKS else "zoo"


def expected_framework(
    source: Any, framework: Framework | None, weights: str | os.PathLike[str] | None
) -> Framework | None:
    """The framework that will open a source to verify it, where that can be told before it is read."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if name is None or (kind := _kind(name)) == "callable":
        return None
    if kind == "file":
        from weightport.backends.keras.read import sniff

        return "keras" if sniff(files.existing(name)) in ("model", "architecture") else None
    from weightport.sources.fitting import WeightsFile
    from weightport.specs import NETWORKS

    given = _weights(weights) or ""
    versions = list(NETWORKS[name.lower()].versions) if name.lower() in NETWORKS else []
    if len(versions) < 2:
        return next(iter(versions), None)
    if framework or not os.path.isabs(given):
        return framework or ("torch" if given.startswith("hf:") else None)
    return WeightsFile.open(Path(given)).framework


def load_source(
    source: Any,
    framework: Framework | None = None,
    weights: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    input_shapes: Sequence[Ints] = (),
    with_weights: bool = True,
) -> Model:
    """Read a source. Without `with_weights` nothing is downloaded, and an architecture alone will do."""
    if framework is not None:
        check_framework(framework, "framework")
    request = Request(framework, _weights(weights), dict(settings or {}), shapes_of(input_shapes), with_weights)
    if isinstance(source, Model):
        request.refuse("a model that is loaded already", "weights", "settings", "input_shapes")
        return source
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    kind = _kind(source) if isinstance(source, str) else None
    if kind == "zoo":
        from weightport.sources.zoo import load_network

        return load_network(source.lower(), request)
    try:
        if kind == "file":
            from weightport.sources.saved import load_file

            return load_file(files.existing(source), request)
        from weightport.sources.code import load_code

        return load_code(source, request)
    except MisfitError as error:
        from weightport.sources.zoo import networks_fitting

        if os.path.isabs(given := request.weights or "") and (names := networks_fitting(given)):
            raise MisfitError(f"{error}\nThe file fits {' and '.join(names)}.") from None
        raise


def _weights(given: str | os.PathLike[str] | None) -> str | None:
    if given is None or (isinstance(given, str) and (given in ("imagenet", "random") or given.startswith("hf:"))):
        return given
    if not isinstance(given, str | os.PathLike):
        raise WeightportError(
            f"`weights` names a file, got {type(given).__name__}. Load weights that are in memory into the model, "
            "and give that as the source."
        )
    return str(files.existing(os.fspath(given)))


def reopen(source: Source) -> Model:
    """Read a source again, as it was read when it was recorded."""
    if not source.location:
        raise WeightportError(
            "The source was an object in memory, so it cannot be opened again. Check it from Python with "
            "weightport.verify(source, converted)."
        )
    return load_source(source.location, source.framework, source.weights, source.settings, source.input_shapes)
