"""How a framework's own class is made to stand for a network of the zoo."""

from weightport.backends.torch.headless import HEADS
from weightport.ir.graph import Graph
from weightport.ir.model import Framework
from weightport.sources.settings import Settings
from weightport.specs import Version


def stock_class(
    version: Version, framework: Framework, settings: Settings, graph: Graph
) -> tuple[str | None, Settings]:
    """The framework's own class for these settings, and its arguments."""
    shape = graph[graph.inputs[0]].shape[1:]
    if version.stock is None:
        return None, {}
    if framework == "keras":
        kept = {key: settings[key] for key in ("include_top", "classes")}
        return version.stock, {"weights": None, "input_shape": list(shape), **kept}
    if shape[-1] != 3:  # torchvision's classes take colour images only
        return None, {}
    names = {"classes": "num_classes", "aux": "aux_logits", "transform_input": "transform_input"}
    arguments = version.arguments | {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}
    if settings["include_top"]:
        return version.stock, arguments
    last = graph[graph.outputs[0]]
    while not last.scope:
        last = graph[last.inputs[0]]
    arguments |= {"name": version.stock.partition(":")[2], "features": last.scope[0].name}
    return "weightport.backends.torch.headless:headless", arguments


def droppable(version: Version, settings: Settings) -> tuple[str, ...]:
    """The modules that a PyTorch checkpoint may have beyond those of the network."""
    head = () if settings.get("include_top", True) else (*HEADS, "pre_logits", "head")  # the last two are timm's
    return (*(() if settings.get("aux") else version.optional), *head)
