"""The text of a PyTorch `model.py`."""

import re
from dataclasses import replace

from weightport.backends.source.grouping import Definition, group, mapped
from weightport.backends.source.module import GLOBALS, signature
from weightport.backends.source.printing import INDENT, flat, lines
from weightport.backends.source.syntax import PARAMETER, Expression, Literal, Routine, Var
from weightport.backends.source.variables import function_body
from weightport.backends.torch.emit.helpers import HELPERS

RESERVED = {*GLOBALS, *HELPERS, "torch", "nn", "load_file"}

_LOADING = '''
def build():
    """The network, with untrained weights."""
    return {name}(){memory}


def load(weights=WEIGHTS):
    """The network with its trained weights, ready for inference."""
    model = build()
    model.load_state_dict(load_file(weights))
    return model.eval()
'''


def _class(definition: Definition) -> str:
    routine, inner = definition.routine, INDENT * 2
    written = [f"class {definition.name}({'nn.Module' if routine.outputs else 'nn.Sequential'}):"]
    if routine.setup or definition.parameters:
        written += signature("__init__", ["self"], definition.parameters, "", INDENT)
        written += [f"{inner}super().__init__()"] * bool(routine.outputs)
    # A value that differs between uses is a parameter of __init__; forward finds it on self.
    body, kept = _on_self(definition)
    written += [f"{inner}self._{name} = {name}" for name in kept]
    for statement in routine.setup:
        written += lines("".join(f"{flat(target)} = " for target in statement.targets), statement.value, "", inner)
    if routine.outputs:
        inputs, steps = function_body(body, RESERVED, inner)
        written += [*[""] * (len(written) > 1), *signature("forward", ["self", *inputs], (), "", INDENT), *steps]
    return "\n".join(written)


def _on_self(definition: Definition) -> tuple[Routine, list[str]]:
    kept: dict[str, None] = {}
    if not definition.parameters:
        return definition.routine, []

    def stored(item: Literal | Var, _: str) -> Expression:
        if not isinstance(item, Literal) or item.value is not PARAMETER:
            return item
        kept[item.hint] = None
        return f"self._{item.hint}"

    return mapped(replace(definition.routine, setup=[]), stored), list(kept)


def module_parts(root: Routine, channels_last_memory: bool) -> tuple[list[str], list[str]]:
    """The imports and the definitions."""
    classes = list(map(_class, group(root, RESERVED, "V")))
    memory = ".to(memory_format=torch.channels_last)" * channels_last_memory
    code = "\n".join(classes)
    parts = [source for name, source in HELPERS.items() if re.search(rf"(?<![\w.]){name}\(", code)]
    parts += [*classes, _LOADING.format(name=root.kind, memory=memory)]
    imports = ["from safetensors.torch import load_file", "from torch import nn"]
    imports += ["import torch"] * any(re.search(r"(?<![\w.])torch\.", part) for part in parts)
    imports += ["from collections import OrderedDict"] * bool(re.search(r"\bOrderedDict\(", code))
    return imports, parts
