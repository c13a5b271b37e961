"""A graph as a list of Keras calls, each of which is printed as source and stored in `config.json`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightport.backends.source.syntax import (
    Call,
    Expression,
    Keyword,
    Literal,
    Routine,
    Statement,
    Var,
    call,
    listed,
    option,
    word,
)
from weightport.errors import ShapeError
from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.names import Names
from weightport.ir.shapes import Shape
from weightport.ir.weights import Weight

_IN_NN = ("celu", "depth_to_space", "gelu", "log_softmax")
_MODULES = {"cast": "core", "erf": "math", "rsqrt": "math"} | dict.fromkeys(_IN_NN, "nn")


@dataclass(eq=False)
class Operation:
    """A Keras layer or op. `weights` are by the IR's keys, in the layer's own order and layout."""

    module: str
    kind: str
    name: str
    config: dict[str, Any]
    weights: dict[str, Weight] = field(default_factory=dict)
    steps: list["Step"] = field(default_factory=list)

    @property
    def is_layer(self) -> bool:
        return self.module == "keras.layers"


@dataclass(eq=False)
class Step:
    """One call of an operation. Its arguments are values, lists of them, and plain data."""

    operation: Operation
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    variable: Var
    number: int = field(init=False)

    def __post_init__(self) -> None:
        self.number = len(self.operation.steps)
        self.operation.steps.append(self)

    @property
    def parents(self) -> list["Step"]:
        given = [x for argument in self.arguments for x in (argument if isinstance(argument, list) else [argument])]
        return [x.step for x in given if isinstance(x, Value) and x.step]


@dataclass(frozen=True)
class Value:
    """A tensor, under the name that it has in the function being written; or a constant, which has no step."""

    expression: Expression
    shape: Shape
    step: Step | None = None
    constant: ops.Constant | None = None


Result = Step | Value
Lowering = Callable[..., Result]


@dataclass
class Job:
    """What all the functions of one model share. `moved` names the nodes whose features are not in the IR's order."""

    graph: Graph
    stored: dict[str, Weight]
    lowerings: Mapping[type[ops.Op], Lowering]
    names: Names = field(default_factory=Names)
    moved: set[str] = field(default_factory=set)
    fused: set[str] = field(default_factory=set)
    tied: dict[str, tuple[Operation, Var]] = field(default_factory=dict)
    reserved: frozenset[str] = frozenset()  # the names that Keras gives to this model's ops


def stem(name: str) -> str:
    """A name without the number that Keras adds to keep its own distinct."""
    return re.sub(r"_\d+$", "", name)


def operand(x: Value) -> Any:
    """What an op is given for a value: the tensor, a number or an array."""
    if x.constant is None:
        return x
    return np.array(x.constant.values).reshape(x.constant.shape) if x.shape else x.constant.values[0]


def spelled(argument: Any) -> Expression:
    if isinstance(argument, Value):
        return argument.expression
    if isinstance(argument, list):
        return listed([spelled(item) for item in argument])
    if isinstance(argument, np.ndarray):
        if argument.dtype.kind != "f":
            return call("np.array", Literal(argument.tolist(), "values"), '"int32"')
        shortest = argument.astype(np.float32).astype(str).astype(float)  # 0.44 for 0.4399999976158142
        return call("np.array", Literal(shortest.tolist(), "values"), '"float32"')
    return Literal(argument)


class Writer:
    """Collects the statements of one function, whose layers' names start with `prefix`.

    `node`, its `label` and its `weights` are those being lowered. `anchor` is some tensor that the function has.
    """

    node: Node
    label: str
    weights: dict[str, Weight]
    anchor: Value

    def __init__(self, job: Job, kind: str, prefix: str) -> None:
        self.job, self.prefix = job, prefix
        self.routine = Routine(kind)
        self._inner: list[ops.Op] = []

    def apply(self, op: ops.Op, *inputs: Value) -> Value:
        shape = op.infer(*(x.shape for x in inputs))
        if isinstance(op, ops.Constant):
            return Value("", shape, constant=op)
        if not isinstance(op, ops.Elementwise):
            inputs = tuple(map(self.tensor, inputs))
        self._inner.append(op)
        try:
            result = self.job.lowerings[type(op)](self, op, *inputs)
        finally:
            self._inner.pop()
        return Value(result.variable, shape, result) if isinstance(result, Step) else result

    def tensor(self, x: Value) -> Value:
        """Keras has no node for a constant, so one is made from a tensor that is at hand."""
        if x.constant is None:
            return x
        first = self.apply(ops.Index((0,) * len(self.anchor.shape)), self.anchor)
        return self.apply(ops.Elementwise("multiply"), self.apply(ops.Activation("ones_like"), first), x)

    def naming(self, name: str) -> Keyword:
        return Keyword("name", f'f"{{name}}_{name.removeprefix(self.prefix)}"' if self.prefix else f'"{name}"')

    def _name(self, own: bool) -> str:
        """The node's name for its main step, and a longer one for each step on the way."""
        suffix = "" if own else f"_{self._inner[-1].name}"
        name = f"{self.prefix}{word(self.label) or self.node.op.name}{suffix}"
        return self.job.names.claim(f"{name}_layer" if stem(name) in self.job.reserved else name)

    def _step(self, operation: Operation, arguments: Sequence[Any], source: Expression, **keywords: Any) -> Step:
        step = Step(operation, arguments, keywords, Var(self.label if self.label[:1].isalpha() else "y"))
        self.routine.body.append(Statement((step.variable,), source, word(self.label)))
        return step

    def layer(
        self, kind: str, x: Value | list[Value], *settings: Keyword, positional: int = 0, **keywords: Any
    ) -> Step:
        """Call a layer. The first few settings are printed without their names; `keywords` go to the call."""
        weighted = isinstance(x, Value) and bool(self._inner[-1].weights(x.shape))
        if weighted and not any(setting.name == "trainable" for setting in settings):
            settings = (*settings, option("trainable", self.node.trainable, True))
        config = {setting.name: setting.value.value for setting in settings if isinstance(setting.value, Literal)}
        owner = self.node.tied or self.node.name
        made: Expression
        if weighted and owner in self.job.tied:
            operation, made = self.job.tied[owner]
            if (operation.kind, operation.config) != (kind, config):
                raise ShapeError(f"shares the weights of {owner!r} but not its settings, which Keras cannot store")
        else:
            operation = Operation("keras.layers", kind, self._name(weighted or len(self._inner) == 1), config)
            unnamed = (setting.value for setting in settings[:positional])
            made = call(f"layers.{kind}", *unnamed, *settings[positional:], self.naming(operation.name))
            if weighted:
                operation.weights = {self.node.key(role): weight for role, weight in self.weights.items()}
            if weighted and owner in self.job.graph.shared:
                shared = Var(self.label, fixed=True)
                self.routine.body.append(Statement((shared,), made, word(self.label)))
                operation, made = self.job.tied[owner] = operation, shared
        return self._step(operation, [x], call(made, spelled(x), **keywords), **keywords)

    def function(self, name: str, *arguments: Any, source: Expression | None = None, **settings: Any) -> Step:
        """Call one of `keras.ops`, whose class has these settings. `source` is how to write it, if not plainly."""
        kind = "".join(part.capitalize() for part in name.split("_"))
        keywords = {key: settings.pop(key) for key in ["constant_values"] if key in settings}
        operation = Operation(f"keras.src.ops.{_MODULES.get(name, 'numpy')}", kind, self._name(False), settings)
        plain = Call(f"ops.{name}", (*map(spelled, arguments), *call("", **settings, **keywords).arguments))
        return self._step(operation, arguments, source or plain, **keywords)


def setting(name: str, value: Any) -> Keyword:
    """A setting that is always printed."""
    return Keyword(name, Literal(value, name))
