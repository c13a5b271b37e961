"""What a module returns, as a flat list."""

import dataclasses
from typing import Any


def flattened(result: Any) -> list[Any]:
    """The values in any nest of tuples, lists, dicts and dataclasses, in their order."""
    from torch.utils._pytree import tree_leaves

    found = []
    for leaf in tree_leaves(result):
        is_record = dataclasses.is_dataclass(leaf)
        found += flattened([getattr(leaf, field.name) for field in dataclasses.fields(leaf)]) if is_record else [leaf]
    return found
