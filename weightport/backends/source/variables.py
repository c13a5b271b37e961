"""Naming a routine's variables as a person would: `x` for the trunk, and one name for each branch."""

from collections import Counter
from os.path import commonprefix

from weightport.backends.source.printing import flat, lines
from weightport.backends.source.syntax import Expression, Literal, Routine, Var, identifier, substitute, text


def _reads(expression: Expression) -> list[Var]:
    found: dict[Var, None] = {}

    def note(item: Literal | Var) -> Expression:
        if isinstance(item, Var):
            found[item] = None
        return item

    substitute(expression, note)
    return list(found)


def _branch(hints: list[str]) -> str:
    shared = commonprefix(hints)  # noqa: RUF071 (these are not paths)
    if shared not in hints:
        shared = shared.rpartition("_")[0]
    return identifier(shared.lower(), "y") if len(shared) > 2 else "y"


def _names(routine: Routine, reserved: set[str]) -> dict[Var, str]:
    reads = [*(_reads(statement.value) for statement in routine.body), *map(_reads, routine.outputs)]
    readers = Counter(variable for read in reads for variable in read)
    targets = [[target for target in s.targets if isinstance(target, Var)] for s in routine.body]
    # A chain is a run of variables that are each read once, by the step that makes the next: they share a name.
    heads = {variable: variable for variable in routine.inputs}
    hints = {variable: [variable.hint] for variable in routine.inputs}
    for made, read in zip(targets, reads, strict=False):
        tensors = [variable for variable in read if not variable.fixed]
        follows = len(made) == len(tensors) == 1 and readers[tensors[0]] == 1
        for variable in made:
            heads[variable] = heads[tensors[0]] if follows else variable
            hints.setdefault(heads[variable], []).append(variable.hint)
    ends = {heads[variable]: step for step, read in enumerate(reads) for variable in read}

    names: dict[Var, str] = {}
    live: set[str] = set()
    taken = set(reserved)
    numbers = Counter[str]()

    def claim(variable: Var, wanted: str) -> None:
        name = "z" if wanted == "y" and "y" in live else wanted
        while name in live or name in taken:
            numbers[wanted] += 1
            name = f"{wanted}_{numbers[wanted]}"
        names[variable] = name
        (taken if variable.fixed else live).add(name)

    for variable in routine.inputs:
        claim(variable, "x" if len(routine.inputs) == 1 else identifier(variable.hint.lower(), "x"))
    for step, (made, read) in enumerate(zip(targets, reads, strict=False)):
        live.difference_update(names[heads[v]] for v in read if ends[heads[v]] == step)
        for variable in made:
            if variable.fixed:
                claim(variable, identifier(variable.hint, "layer"))
            elif heads[variable] is variable:
                claim(variable, "x" if not live and len(made) == 1 else _branch(hints[variable]))
            else:
                live.add(names[heads[variable]])
    return {variable: names[head] for variable, head in heads.items()}


def function_body(routine: Routine, reserved: set[str], indent: str) -> tuple[list[str], list[str]]:
    """The names of a routine's inputs, and the lines that compute and return its outputs."""
    names = _names(routine, reserved)

    def named(expression: Expression) -> Expression:
        return substitute(expression, lambda item: names[item] if isinstance(item, Var) else item)

    body, outputs = routine.body, tuple(routine.outputs)
    if body and body[-1].targets == outputs:
        body, outputs = body[:-1], (body[-1].value,)
    written = []
    for statement in body:
        targets = ", ".join(flat(named(target)) for target in statement.targets)
        written += lines(f"{targets} = ", named(statement.value), "", indent)
    result = text(", ".join(["{}"] * len(outputs)), *map(named, outputs))
    return [names[variable] for variable in routine.inputs], [*written, *lines("return ", result, "", indent)]
