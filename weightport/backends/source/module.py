"""The frame of a `model.py`: its docstring, imports and signatures."""

import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from weightport.backends.source.preprocess import preprocess_source
from weightport.backends.source.printing import WIDTH, lines, spell
from weightport.backends.source.syntax import NO_DEFAULT, Call, Literal, identifier
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Shape
from weightport.wording import TITLES

# What emitted code calls by name, besides the framework and its own definitions.
GLOBALS = {
    "Path", "WEIGHTS", "OrderedDict", "Image", "np", "build", "load", "preprocess",
    "self", "super", "float", "range", "zip", "reversed", "max", "min", "int", "round", "len", "isinstance",
}  # fmt: skip
WEIGHTS_FILES = {"keras": "model.keras", "torch": "model.safetensors"}


def signature(name: str, first: Sequence[str], parameters: Sequence[Literal], last: str, indent: str) -> list[str]:
    given = [p.hint if p.default is NO_DEFAULT else f"{p.hint}={spell(p.default)}" for p in parameters]
    return lines("def ", Call(name, (*first, *given, *last.split())), ":", indent)


def _shapes(shapes: Sequence[Shape]) -> str:
    sizes = [["batch" if not axis and n is None else str(n or "any") for axis, n in enumerate(s)] for s in shapes]
    return " and ".join(f"[{', '.join(shape)}]" for shape in sizes)


def _imports(wanted: Iterable[str]) -> str:
    ordered = sorted(set(wanted), key=lambda line: (line.startswith("from"), line.lower()))
    standard = [line for line in ordered if line.split()[1] in sys.stdlib_module_names]
    return "\n".join([*standard, "", *(line for line in ordered if line not in standard)]).strip()


def assemble(
    model: Model,
    framework: Framework,
    shapes: tuple[Sequence[Shape], Sequence[Shape]],
    imports: Iterable[str],
    parts: Sequence[str],
    inference: bool,
    weights_file: str | None = None,
) -> str:
    """A whole module. `shapes` are those of the inputs and of the outputs."""
    origin = model.source.framework
    converted = f", converted from {TITLES[origin]}" if origin and origin != framework else ""
    paragraphs = [
        f"{identifier(model.graph.name, 'network')} in {TITLES[framework]}{converted}.",
        f"Takes {_shapes(shapes[0])} and returns {_shapes(shapes[1])}.",
    ]
    if inference:
        paragraphs.append("Optimised for inference: layers are folded and merged, so do not fine-tune this model.")
    if model.preprocessing:
        needed, function = preprocess_source(model.preprocessing, framework)
        imports, parts = [*imports, *needed], [*parts, function]
    docstring = "\n\n".join(textwrap.fill(paragraph, WIDTH - 3) for paragraph in paragraphs)
    weights = f'WEIGHTS = Path(__file__).with_name("{weights_file or WEIGHTS_FILES[framework]}")'
    head = "\n\n".join([f'"""{docstring}\n"""', _imports([*imports, "from pathlib import Path"]), weights])
    return "\n\n\n".join([head, *(part.strip("\n") for part in parts)]) + "\n"


def execute(source: str) -> dict[str, Any]:
    """The names that emitted source defines."""
    names: dict[str, Any] = {"__name__": "model", "__file__": "model.py"}
    exec(compile(source, "model.py", "exec", dont_inherit=True), names)
    return names
