"""The `model.py` that builds the target and loads the weights into it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from weightport.backends.source.module import assemble
from weightport.backends.source.printing import spell
from weightport.into.target import Target
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Shape, permute
from weightport.sources.callables import file_of

WEIGHTS_FILES: dict[Framework, str] = {"torch": "model.safetensors", "keras": "model.weights.h5"}

_LOAD = {
    "torch": '''
def load(weights=WEIGHTS):
    """The network with its weights, ready for inference."""
    model = build()
    model.load_state_dict(load_file(weights))
    return model.eval()
''',
    "keras": '''
def load(weights=WEIGHTS):
    """The network with its weights."""
    model = build()
    model.load_weights(str(weights))
    return model
''',
}


def _build(target: Target, inputs: Sequence[Shape]) -> tuple[list[str], str]:
    """The imports and text of `build`. The user's own code is found where it was, from any working directory."""
    where, _, name = target.location.rpartition(":")
    imports, body, function = [f"import {where}"], [], f"{where}.{name}"
    if path := file_of(target.location):
        first, dot, rest = name.partition(".")
        imports = ["import runpy", "import sys"]
        body = [
            f"definition = Path({spell(str(path))})",
            "sys.path.append(str(definition.parent))",
            "names = runpy.run_path(str(definition))",
        ]
        function = f"names[{spell(first)}]{dot}{rest}"
    elif _is_in_working_directory(where):
        imports = ["import sys"]
        body = [f"sys.path.append({spell(str(Path.cwd()))})", f"import {where}", ""]
    arguments = ", ".join(f"{key}={spell(value)}" for key, value in target.arguments.items())
    end = [f"return {function}({arguments})"]
    if target.unbuilt:
        zeros = ", ".join(f"keras.ops.zeros({(1, *shape[1:])})" for shape in inputs)
        first_call = f"model({zeros if len(inputs) == 1 else f'[{zeros}]'})  # which makes its weights"
        imports, end = [*imports, "import keras"], [f"model = {function}({arguments})", first_call, "return model"]
    body = ['"""The network, with untrained weights."""', *body, *end]
    return imports, "\n".join(["def build():", *(line and f"    {line}" for line in body)])


def _is_in_working_directory(module: str) -> bool:
    file = getattr(sys.modules[module], "__file__", None)
    return file is not None and Path(file).is_relative_to(Path.cwd() / module.partition(".")[0])


def source(model: Model, target: Target, framework: Framework) -> str:
    graph = model.graph
    inputs, outputs = (
        [permute(graph[name].shape, layout) for name, layout in zip(names, layouts, strict=True)]
        for names, layouts in zip((graph.inputs, graph.outputs), target.layouts, strict=True)
    )
    imports, build = _build(target, inputs)
    imports += ["from safetensors.torch import load_file"] * (framework == "torch")
    parts = [build, _LOAD[framework]]
    return assemble(model, framework, (inputs, outputs), imports, parts, False, WEIGHTS_FILES[framework])
