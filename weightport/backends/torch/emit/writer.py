"""One `nn.Module` in the making, and the layout of the tensors that pass through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightport.backends.flatten import same_order
from weightport.backends.source.syntax import (
    Call,
    Expression,
    Literal,
    Routine,
    Statement,
    Var,
    call,
    identifier,
    text,
)
from weightport.backends.torch.layout import ROLES, to_torch
from weightport.ir import ops
from weightport.ir.graph import Graph, Node, Probe
from weightport.ir.names import Names
from weightport.ir.shapes import Ints, Shape, channels_first, identity, permute
from weightport.ir.weights import Weight

# The public attributes of nn.Module, which a layer must not hide.
TAKEN = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training type xpu zero_grad append extend insert pop self
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Value:
    """A tensor of the IR's `shape`, which PyTorch holds transposed by `layout`. A constant has no expression yet."""

    expression: Expression
    shape: Shape
    layout: Ints
    constant: ops.Constant | None = None


Result = tuple[Expression, Ints]
Lowering = Callable[..., Result]


@dataclass(eq=False)
class Member:
    """An attribute of a module. The names of its weights and probes are relative to it."""

    name: str
    label: str
    expression: Expression
    weights: dict[str, Weight] = field(default_factory=dict)
    probes: dict[str, Probe] = field(default_factory=dict)
    calls: int = 0


@dataclass
class Job:
    """What all the modules of one model share. `moved` names the nodes whose features are not in the IR's order."""

    graph: Graph
    stored: dict[str, Weight]
    lowerings: Mapping[type[ops.Op], Lowering]
    moved: set[str] = field(default_factory=set)


class Writer:
    """Collects the attributes and the `forward` of one module. `node` and `label` are those being lowered."""

    node: Node
    label: str

    def __init__(self, job: Job, kind: str) -> None:
        self.job = job
        self.routine = Routine(kind)
        self.members: list[Member] = []
        self.makers: dict[Expression, tuple[Member, int]] = {}
        self._names = Names(TAKEN)
        self._tied: dict[str, list[Member]] = {}

    def apply(self, op: ops.Op, *inputs: Value) -> Value:
        shape = op.infer(*(x.shape for x in inputs))
        if isinstance(op, ops.Constant):
            return Value("", shape, identity(len(shape)), op)
        expression, layout = self.job.lowerings[type(op)](self, op, *inputs)
        return Value(expression if isinstance(expression, Var | str) else self.step(expression), shape, layout)

    def step(self, expression: Expression) -> Var:
        result = Var(self.label if self.label[:1].isalpha() else "y")
        self.routine.body.append(Statement((result,), expression, self.label))
        return result

    def member(self, expression: Expression, fallback: str, suffix: str = "") -> Member:
        member = Member(self._names.claim(identifier(self.label, fallback) + suffix), self.label, expression)
        self.members.append(member)
        self.routine.setup.append(Statement((f"self.{member.name}",), expression, member.name))
        return member

    def layer(self, module: Expression, x: Expression, suffix: str = "") -> Var:
        """Call a new submodule that has no weights."""
        return self._call(self.member(module, self._fallback, suffix), x)

    def weighted(self, module: Expression, x: Expression, axes: Ints | None = None) -> Var:
        """Call the submodule that holds this node's weights, which are transposed by `axes` if it is given."""
        module = module if self.node.trainable else text("{}.requires_grad_(False)", module)
        earlier = self._tied.setdefault(self.node.tied or self.node.name, [])
        member = next((other for other in earlier if other.expression == module), None)
        if member is None:
            member = self.member(module, self._fallback)
            for role in self.job.graph.roles(self.node):
                if weight := self.job.stored.get(self.node.key(role)):
                    arranged = weight.transpose(axes) if axes else to_torch(self.node.op, role, weight)
                    member.weights[f".{ROLES[role]}"] = arranged
                if earlier:  # the same weights, used with other settings
                    own, first = (f"self.{m.name}.{ROLES[role]}" for m in (member, earlier[0]))
                    self.routine.setup.append(Statement((own,), first))
            earlier.append(member)
        return self._call(member, x)

    def parameter(self, expression: Expression) -> str:
        earlier = self._tied.setdefault(self.node.tied or self.node.name, [])
        if not earlier:
            earlier.append(self.member(expression, "weight"))
            if weight := self.job.stored.get(self.node.key("value")):
                earlier[0].weights[""] = weight
        return f"self.{earlier[0].name}"

    def buffer(self, values: list[Any] | float, suffix: str, shape: Shape = ()) -> str:
        """Numbers that follow the module from device to device, but are not part of its weights."""
        name = self._names.claim(identifier(self.label, self._fallback) + suffix)
        tensor: Expression = call("torch.tensor", Literal(values, name))
        if len(shape) > 1:
            tensor = call(text("{}.view", tensor), *(Literal(n, "size") for n in shape))
        self.routine.setup.append(Statement((), call("self.register_buffer", f'"{name}"', tensor, "persistent=False")))
        return f"self.{name}"

    @property
    def _fallback(self) -> str:
        return str(getattr(self.node.op, "function", self.node.op.name))

    def _call(self, member: Member, x: Expression) -> Var:
        result = self.step(Call(f"self.{member.name}", (x,)))
        self.makers[result] = (member, member.calls)
        member.calls += 1
        return result

    def arranged(self, x: Value, layout: Ints) -> Expression:
        """The tensor in this layout. One of a lower rank is aligned so that it broadcasts as it does in the IR."""
        extra = len(layout) - len(x.shape)
        shape, held = (*[1] * extra, *x.shape), (*range(extra), *(axis + extra for axis in x.layout))
        sizes = permute(shape, layout)
        while extra and sizes[:1] == (1,) and len(sizes) > len(x.shape):
            sizes = sizes[1:]
        if x.constant:
            values = np.reshape(x.constant.values, [n or 1 for n in shape]).transpose(layout).ravel().tolist()
            return self.buffer(values if sizes else values[0], "_values", sizes)
        if held == layout or (same_order(shape, held, layout) and sizes == permute(x.shape, x.layout)):
            return x.expression
        if extra and None not in sizes and same_order(shape, held, layout):
            return call(text("{}.reshape", x.expression), *(Literal(n, "channels") if n != 1 else "1" for n in sizes))
        lifted = text(f"{{}}[{', '.join(['None'] * extra)}]", x.expression) if extra else x.expression
        return call(text("{}.permute", lifted), *(str(held.index(axis)) for axis in layout))

    def image(self, x: Value) -> tuple[Expression, Ints]:
        """The tensor with its channels first, and that layout."""
        layout = channels_first(len(x.shape))
        return self.arranged(x, layout), layout

    def held(self, x: Value) -> Expression:
        return self.arranged(x, x.layout)
