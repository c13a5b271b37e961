"""A spec as a source: a user's own, and the steps that the networks of the zoo share with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from weightport.checkpoints import Resolved, resolve
from weightport.errors import WeightportError
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model, Source
from weightport.ir.shapes import Ints, Shape, channels_last, identity, permute
from weightport.sources import callables
from weightport.sources.fitting import WeightsFile
from weightport.sources.provenance import with_provenance
from weightport.sources.random import calibrated
from weightport.sources.request import Request
from weightport.sources.settings import Settings, defaults, with_input_shape

OFFER = "Give `--weights FILE`, or `--weights random` to try it out."


def load_spec(spec: Graph | Callable[..., Graph], location: str, request: Request) -> Model:
    """A user's graph, or function that returns one. `location` is where that can be imported again, if anywhere."""
    name, function = location or "The graph", (lambda: spec) if isinstance(spec, Graph) else spec
    if isinstance(spec, Graph):
        request.refuse("a graph that is built already", "settings")
    found, file = given_file(request, None)
    framework = request.framework or (file.framework if file else None)
    known, shapes = defaults(function), in_ir_layout(request.input_shapes, framework)
    chosen = with_input_shape(request.settings, known, shapes)

    def build(changes: Settings) -> Graph:
        graph: Graph = callables.call(function, chosen | changes, name)
        return graph

    if file:
        model, shown = file.fitted(build, known, chosen)
    else:
        model, shown = unfilled(build({}), request), {}
        if request.with_weights and model.graph.weight_shapes and not model.stored:
            raise WeightportError(f"{name} has no published weights. {OFFER}")
    taken = [model.graph[name].shape[1:] for name in model.graph.inputs]
    if shapes and not _agree(shapes, taken):
        raise WeightportError(
            f"{name} takes {taken} (channels last), not {shapes}. Leave --input-shape out, or give the function an "
            "argument `input_shape`."
        )
    source = Source("spec", location, framework, request.weights, None, request.settings | shown, request.input_shapes)
    return finished(model, source, found)


def given_file(request: Request, network: str | None) -> tuple[Resolved | None, WeightsFile | None]:
    """The user's file, or that of `hf:OWNER/NAME`."""
    weights = request.weights
    if weights is None or weights in ("imagenet", "random") or (weights.startswith("hf:") and not request.with_weights):
        return None, None
    found = resolve(weights, network)
    return found, WeightsFile.open(found.path)


def unfilled(graph: Graph, request: Request) -> Model:
    """A model that has no file: with random weights if they were asked for, else with none."""
    return calibrated(Model(graph)) if request.weights == "random" and request.with_weights else Model(graph)


def in_ir_layout(shapes: Sequence[Ints], framework: Framework | None) -> list[Ints]:
    return [permute((1, *s), channels_last(len(s) + 1))[1:] if framework == "torch" else tuple(s) for s in shapes]


def _agree(given: Sequence[Ints], taken: Sequence[Shape]) -> bool:
    if list(map(len, given)) != list(map(len, taken)):
        return False
    return all(m in (None, n) for a, b in zip(given, taken, strict=True) for n, m in zip(a, b, strict=True))


def finished(model: Model, source: Source, found: Resolved | None) -> Model:
    """A model with its source, the layouts of that source's framework, and what came with its weights."""
    graph = model.graph
    if source.framework == "torch":
        ranks = [[len(graph[name].shape) for name in names] for names in (graph.inputs, graph.outputs)]
        outputs = tuple(channels_last(rank) if rank in (4, 5) else identity(rank) for rank in ranks[1])
        model = replace(model, input_layouts=tuple(map(channels_last, ranks[0])), output_layouts=outputs)
    return with_provenance(model, source, found)
