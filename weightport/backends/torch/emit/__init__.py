"""A model as PyTorch source and weights. Only `build` imports PyTorch."""

from functools import partial
from typing import Any

import numpy as np

from weightport.backends.emitted import Emitted
from weightport.backends.source.module import WEIGHTS_FILES, assemble, execute
from weightport.backends.source.syntax import class_name
from weightport.backends.torch.emit import modules
from weightport.backends.torch.emit.printing import RESERVED, module_parts
from weightport.backends.torch.emit.weights import write_safetensors
from weightport.errors import require
from weightport.ir.model import Model
from weightport.ir.names import Names
from weightport.ir.shapes import channels_first, permute


def emit(model: Model, inference: bool = False) -> Emitted:
    graph = model.graph
    # The memory format is one of 4-D tensors, and converting a module to it fails on the kernel of a 3-D convolution.
    memory = inference and all(len(shape) != 5 for shape in graph.weight_shapes.values())
    tree = modules.write(graph, dict(model.stored), Names(RESERVED).claim(class_name(graph.name, "Network")), memory)
    layouts = tuple(channels_first(len(graph[name].shape)) for name in graph.inputs)
    taken = [permute(graph[name].shape, layout) for name, layout in zip(graph.inputs, layouts, strict=True)]
    given = [
        permute(graph[name].shape, layout) for name, layout in zip(graph.outputs, tree.output_layouts, strict=True)
    ]
    source = assemble(model, "torch", (taken, given), *module_parts(tree.routine, memory), inference)
    write = partial(write_safetensors, tree.weights)
    return Emitted(source, WEIGHTS_FILES["torch"], tree.weights, write, tree.probes, layouts, tree.output_layouts)


def build(model: Model, inference: bool = False) -> Any:
    """The `nn.Module` that the emitted source defines, with the model's weights, in eval mode."""
    require("torch", "Building a PyTorch model")
    import torch

    emitted = emit(model, inference)
    module = execute(emitted.source)["build"]()
    if model.stored:
        state = {key: torch.from_numpy(np.array(w.array(), order="C")) for key, w in emitted.weights.items()}
        module.load_state_dict(state)
    return module.eval()
