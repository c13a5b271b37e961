"""Expressions as lines of text."""

import json
import math
import textwrap
from collections.abc import Iterable
from typing import Any

from weightport.backends.source.syntax import PARAMETER, Call, Expression, Keyword, Literal, Text

WIDTH = 100
INDENT = "    "


def spell(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, float):
        return repr(value).replace("e-0", "e-") if math.isfinite(value) else f'float("{value}")'
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    return repr(value)


def _given(arguments: Iterable[Expression]) -> list[Expression]:
    return [
        argument
        for argument in arguments
        if not (isinstance(argument, Keyword) and isinstance(value := argument.value, Literal))
        or value.value != value.default
    ]


def flat(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    if isinstance(expression, Literal):
        return expression.hint if expression.value is PARAMETER else spell(expression.value)
    if isinstance(expression, Keyword):
        return f"{expression.name}={flat(expression.value)}"
    if isinstance(expression, Text):
        return expression.template.format(*map(flat, expression.parts))
    assert isinstance(expression, Call), "variables are named before they are printed"
    arguments = ", ".join(map(flat, _given(expression.arguments)))
    return f"{flat(expression.head)}{expression.brackets[0]}{arguments}{expression.brackets[1]}"


def lines(before: str, expression: Expression, after: str, indent: str) -> list[str]:
    """`before`, the expression and `after`, broken at brackets where they are too wide."""
    whole, inner = flat(expression), indent + INDENT
    if len(indent + before + whole + after) <= WIDTH:
        return [indent + before + whole + after]
    if isinstance(expression, Keyword):
        return lines(f"{before}{expression.name}=", expression.value, after, indent)
    if isinstance(expression, Literal) and isinstance(expression.value, list | tuple):
        filled = textwrap.wrap(
            whole[1:-1], WIDTH, initial_indent=inner, subsequent_indent=inner, break_on_hyphens=False
        )
        return [indent + before + whole[0], *filled, indent + whole[-1] + after]
    if isinstance(expression, Text) and expression.template.startswith("{}"):
        rest = flat(Text(expression.template[2:], expression.parts[1:]))
        return lines(before, expression.parts[0], rest + after, indent)
    if not isinstance(expression, Call):
        return [indent + before + whole + after]
    head, arguments = flat(expression.head), _given(expression.arguments)
    if not isinstance(expression.head, str) and len(head) > len(whole) - len(head):
        return lines(before, expression.head, whole[len(head) :] + after, indent)
    middle = [inner + ", ".join(map(flat, arguments))]
    if len(arguments) == 1:
        middle = lines("", arguments[0], "", inner)
    elif len(middle[0]) > WIDTH:
        middle = [line for argument in arguments for line in lines("", argument, ",", inner)]
    return [indent + before + head + expression.brackets[0], *middle, indent + expression.brackets[1] + after]
