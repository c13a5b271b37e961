"""Turning the uses of a block into one definition, whose parameters are the values in which they differ."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from weightport.backends.source.syntax import (
    NO_DEFAULT,
    PARAMETER,
    Call,
    Expression,
    Keyword,
    Literal,
    Routine,
    Statement,
    Var,
    identifier,
    substitute,
)
from weightport.ir.names import Names

_CHANNELS = ("in_channels", "out_channels", "channels", "in_features", "out_features", "groups", "filters")
_POSITIONAL = 3  # the most arguments that a reader can follow without their names


@dataclass(frozen=True)
class Definition:
    """A class or function. The routine's statements mention the parameters, and no other routine."""

    name: str
    parameters: tuple[Literal, ...]
    routine: Routine


def mapped(routine: Routine, leaf: Callable[[Literal | Var, str], Expression]) -> Routine:
    """A routine with every literal and variable replaced. `leaf` also gets the label of the statement."""

    def statement(old: Statement) -> Statement:
        def visit(item: Literal | Var) -> Expression:
            return leaf(item, old.label)

        return Statement(tuple(substitute(t, visit) for t in old.targets), substitute(old.value, visit), old.label)

    setup, body = list(map(statement, routine.setup)), list(map(statement, routine.body))
    outputs = [substitute(output, lambda item: leaf(item, "")) for output in routine.outputs]
    return Routine(routine.kind, routine.inputs, setup, body, outputs)


def _skeleton(routine: Routine) -> tuple[Hashable, list[tuple[Literal, str]]]:
    """What is left of a routine without its literals and its variables' names, and the literals with their labels."""
    numbers = {variable: number for number, variable in enumerate(routine.inputs)}
    literals: list[tuple[Literal, str]] = []

    def blank(item: Literal | Var, label: str) -> Expression:
        if isinstance(item, Var):
            return f"${numbers.setdefault(item, len(numbers))}"
        literals.append((item, label))
        return "?"

    bare = mapped(routine, blank)
    return (bare.kind, len(bare.inputs), tuple(bare.setup), tuple(bare.body), tuple(bare.outputs)), literals


def _define(name: str, uses: list[tuple[Routine, list[tuple[Literal, str]]]], reserved: set[str]) -> Definition:
    first, literals = uses[0]
    # Places that always agree share a parameter, if they also mean the same kind of thing.
    columns: dict[Hashable, list[int]] = {}
    for place, (literal, _) in enumerate(literals):
        values = tuple(repr(found[place][0].value) for _, found in uses)
        if len(set(values)) > 1:
            columns.setdefault((literal.hint.endswith(_CHANNELS) or literal.hint, values), []).append(place)

    def hint(places: list[int]) -> str:
        hints = [literals[place][0].hint for place in places]
        return "mid_channels" if hints[0] == "out_channels" and "in_channels" in hints else hints[0]

    counts, names = Counter(map(hint, columns.values())), Names(reserved)
    parameters: dict[int, Literal] = {}
    replacements: dict[int, Literal] = {}
    for places in columns.values():
        literal, label = literals[places[0]]
        wanted = hint(places) if counts[hint(places)] == 1 else f"{identifier(label, 'layer')}_{literal.hint}"
        usual = any(found[places[0]][0].value == literal.default for _, found in uses)
        parameters[places[0]] = Literal(PARAMETER, names.claim(wanted), literal.default if usual else NO_DEFAULT)
        replacements |= dict.fromkeys(places, parameters[places[0]])
    ordered = sorted(parameters.items(), key=lambda item: item[1].default is not NO_DEFAULT)
    positional = sum(parameter.default is NO_DEFAULT for _, parameter in ordered) <= _POSITIONAL
    for routine, found in uses:
        given = [replace(parameter, value=found[place][0].value) for place, parameter in ordered]
        arguments = (p if positional and p.default is NO_DEFAULT else Keyword(p.hint, p) for p in given)
        routine.call = Call(name, tuple(arguments))

    numbers = iter(range(len(literals)))
    general = mapped(first, lambda item, _: item if isinstance(item, Var) else replacements.get(next(numbers), item))
    return Definition(name, tuple(parameter for _, parameter in ordered), general)


def group(root: Routine, reserved: set[str], separator: str) -> list[Definition]:
    """One definition for each kind and structure of block, inner ones first and the root last.

    Where a kind has several structures, the later ones are numbered after `separator`.
    """
    levels: dict[int, list[Routine]] = {}

    def height(routine: Routine) -> int:
        level = 1 + max(map(height, routine.children), default=0)
        levels.setdefault(level, []).append(routine)
        return level

    height(root)
    taken, variants = reserved | {root.kind}, Counter[str]()
    definitions = []
    for level in sorted(levels):
        alike: dict[Hashable, list[tuple[Routine, list[tuple[Literal, str]]]]] = {}
        for routine in levels[level]:
            skeleton, literals = _skeleton(routine)
            alike.setdefault(skeleton, []).append((routine, literals))
        for uses in alike.values():
            name = kind = uses[0][0].kind
            while name in taken and uses[0][0] is not root:
                variants[kind] += 1
                name = f"{kind}{separator}{variants[kind] + 1}"
            taken.add(name)
            definitions.append(_define(name, uses, taken))
    return definitions
