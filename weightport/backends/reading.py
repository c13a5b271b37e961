"""What both readers need, where the frameworks mean the same."""

from collections.abc import Sequence
from string import ascii_letters

from weightport.ir import ops
from weightport.ir.tensor import Tensor

_UNBOUNDED = ("log", "sqrt", "rsqrt", "exp", "divide", "power")


def einsum_terms(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands and the result of an equation without spaces, with letters in place of the ellipsis."""
    operands, arrow, result = equation.partition("->")
    terms = operands.split(",")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in ascii_letters if operands.count(letter) == 1))
    elided = [max(rank - len(term) + 3, 0) if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(elided)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, elided, strict=True)]
    return terms, result.replace("...", spare)


def stays_finite(branch: Tensor) -> bool:
    """Whether a branch is free of the functions that one guards with `where`, back to the last other kind of op.

    The IR selects by multiplication, which would let a NaN or an infinity through from the branch not taken.
    """
    pending, seen = [branch], set()
    while pending:
        tensor = pending.pop()
        if tensor not in seen and isinstance(tensor.op, ops.Activation | ops.Elementwise):
            seen.add(tensor)
            by_number = isinstance(divisor := tensor.inputs[-1].op, ops.Constant) and all(divisor.values)
            name = getattr(tensor.op, "function", None) or getattr(tensor.op, "operator", None)
            if name in _UNBOUNDED and not (name == "divide" and by_number):
                return False
            pending += tensor.inputs
    return True
