"""What a comparison says about the graph: where it goes wrong, and whether it could have."""

from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.verification.comparison import Trial
from weightport.verification.measure import measure
from weightport.verification.report import FLOAT32_LIMIT, Comparison, Difference, Divergence

# With this much dependence on the input, a fault of 1% in that part of a tensor still reaches the limit.
LEAST_SPREAD = 100 * FLOAT32_LIMIT
_ONE_LAYER = 5e-7  # about the rounding error of one convolution in float32
_JUMP = 5
_OWN_ROUNDING = 100  # how many times the source's own rounding error another order of operations may bring


def first_divergence(graph: Graph, comparison: Comparison) -> Divergence | None:
    layer = next((found for found in comparison.differences if not found.agrees), None)
    if layer is None:
        return None
    compared = {found.node: found for found in comparison.layers if found is not layer}
    pending, visited, nearest = [layer.node], {layer.node}, list[Difference]()
    while pending:
        if (name := pending.pop()) in compared:
            nearest.append(compared[name])
        else:
            pending += (new := [given for given in graph[name].inputs if given not in visited])
            visited.update(new)
    return Divergence(layer, max(nearest, key=lambda found: found.error, default=None))


def has_jump(comparison: Comparison) -> bool:
    """Whether the error leaps at some layer. Rounding mostly creeps, so this may be a fault below the limit."""
    reached = _ONE_LAYER
    for layer in comparison.layers:
        if layer.error > _JUMP * reached:
            return True
        reached = max(reached, layer.error)
    return False


def is_rounding(graph: Graph, float32: Trial, float64: Trial) -> bool:
    """Whether the source's own rounding accounts for the outputs' error in float32.

    Agreement in float64 does not show that: TF32, autocast or an unstable formula harm float32 alone.
    """
    if any(map(_is_step, (node.op for node in graph.nodes))):
        return True  # rounding may take either model over a step and leave the other
    for (source, converted), (exact, _) in zip(float32.scores, float64.scores, strict=True):
        own = measure(("", "", ""), exact, source, FLOAT32_LIMIT).error
        if not measure(("", "", ""), source, converted, max(FLOAT32_LIMIT, _OWN_ROUNDING * own)).agrees:
            return False
    return True


def _is_step(op: ops.Op) -> bool:
    return op in (ops.Elementwise("greater"), ops.Activation("floor"), ops.Activation("sign"))


def flat_outputs(graph: Graph, comparison: Comparison) -> list[str]:
    """The outputs that barely depend on the input."""
    lively = {output.node for output in comparison.outputs if output.spread >= LEAST_SPREAD}
    return [name for name in graph.outputs if name not in lively]


def unproven_outputs(graph: Graph, comparison: Comparison) -> list[str]:
    """The flat outputs that earlier tensors do not make up for.

    They do if the input is felt up to the last kernel: then every kernel was tried on more than one tensor.
    """
    lively = {layer.node for layer in comparison.layers if layer.spread >= LEAST_SPREAD}
    kernels: dict[str, int] = {}  # how many lie between a node and the nearest compared tensors that vary
    for node in graph.nodes:
        own = isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Dense)
        start = 2 if node.name in graph.inputs else 0
        kernels[node.name] = 0 if node.name in lively else own + max((kernels[n] for n in node.inputs), default=start)
    return [name for name in flat_outputs(graph, comparison) if kernels[name] > 1]
