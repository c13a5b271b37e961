"""What the fuzzers share. They edit JSON as a tree, since random bytes would hardly get past its parser."""

from collections.abc import Iterator
from typing import Any


def places(data: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in JSON data, once with each of its keys."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from places(data[key])
