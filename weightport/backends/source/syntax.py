"""The few forms of Python that emitted models are made of."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from weightport.ir.ops import Range

NO_DEFAULT: Any = object()
PARAMETER: Any = object()  # the value of a literal that has become a parameter


@dataclass(frozen=True)
class Literal:
    """A value. Where it differs between the uses of a block, it becomes a parameter called `hint`."""

    value: Any
    hint: str = "value"
    default: Any = NO_DEFAULT


@dataclass(frozen=True, eq=False)
class Var:
    """A local variable, which is named last of all. A `fixed` one is called by its hint and is not a tensor."""

    hint: str
    fixed: bool = False


@dataclass(frozen=True)
class Text:
    """A template, with `{}` for each part."""

    template: str
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Keyword:
    """An argument, which is left out where it is a literal at its default."""

    name: str
    value: "Expression"


@dataclass(frozen=True)
class Call:
    """A call or, without a head, a list."""

    head: "Expression"
    arguments: tuple["Expression", ...]
    brackets: str = "()"


@dataclass(frozen=True)
class Use:
    """A call of the class or function that a routine turns into, with its parameters between these arguments."""

    routine: "Routine"
    before: tuple["Expression", ...] = ()
    after: tuple["Expression", ...] = ()


Expression = str | Literal | Var | Text | Keyword | Call | Use  # a string is source, never a user's text


@dataclass(frozen=True)
class Statement:
    targets: tuple[Expression, ...]
    value: Expression
    label: str = field(default="", compare=False)


@dataclass(eq=False)
class Routine:
    """One use of a block: what it makes once, and what it computes. `call` is set when routines are grouped."""

    kind: str
    inputs: list[Var] = field(default_factory=list)
    setup: list[Statement] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    outputs: list[Expression] = field(default_factory=list)
    children: list["Routine"] = field(default_factory=list)
    call: Call | None = None


def call(head: Expression, *arguments: Expression, **keywords: Any) -> Call:
    """A call whose keywords are expressions or, if they are not, literals."""
    named = (
        Keyword(name, value if isinstance(value, Literal | Var | Text | Call) else Literal(value, name))
        for name, value in keywords.items()
    )
    return Call(head, (*arguments, *named))


def option(name: str, value: Any, default: Any) -> Keyword:
    return Keyword(name, Literal(value, name, default))


def text(template: str, *parts: Expression) -> Text:
    return Text(template, parts)


def listed(items: Sequence[Expression]) -> Call:
    return Call("", tuple(items), "[]")


def subscript(x: Expression, key: Sequence[Range | int | None]) -> Text:
    """`x[key]`, given an entry for every axis."""
    entries, bounds = [], list[Expression]()
    for entry in key:
        numbers = entry[: 2 if entry[2] == 1 else 3] if isinstance(entry, tuple) else (entry,)
        entries.append("None" if entry is None else ":".join("" if n is None else "{}" for n in numbers))
        bounds += [Literal(n, "index") for n in numbers if n is not None]
    while len(entries) > 1 and entries[-1] == ":":
        entries.pop()
    return text(f"{{}}[{', '.join(entries)}]", x, *bounds)


def compact(sizes: tuple[Any, ...]) -> Any:
    """One number in place of a tuple that repeats it."""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def substitute(expression: Expression, leaf: Callable[[Literal | Var], Expression]) -> Expression:
    """Replace every literal and variable, from left to right."""
    if isinstance(expression, str):
        return expression
    if isinstance(expression, (Literal, Var)):
        return leaf(expression)
    if isinstance(expression, Keyword):
        return Keyword(expression.name, substitute(expression.value, leaf))
    if isinstance(expression, Text):
        return Text(expression.template, tuple(substitute(part, leaf) for part in expression.parts))
    if isinstance(expression, Use):
        made = expression.routine.call
        assert made is not None, "inner routines are grouped first"
        expression = Call(made.head, (*expression.before, *made.arguments, *expression.after))
    head = substitute(expression.head, leaf)
    return Call(head, tuple(substitute(argument, leaf) for argument in expression.arguments), expression.brackets)


def word(name: str) -> str:
    """The ASCII letters and digits of a user's name, with an underscore for each run of anything else."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name[:200]) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


def identifier(name: str, fallback: str) -> str:
    name = word(name)
    if not name[:1].isalpha():
        return f"{fallback}{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def class_name(name: str, fallback: str) -> str:
    if re.fullmatch(r"(sequential|functional|model)(_\d+)?", name, re.IGNORECASE):  # what a framework calls any model
        return fallback
    return identifier("".join(part[:1].upper() + part[1:] for part in word(name).split("_")), fallback)
