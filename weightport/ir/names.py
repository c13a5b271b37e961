"""Keeping names distinct."""

from collections.abc import Iterable


class Names:
    """Hands out each name once: `conv`, then `conv_1`, `conv_2` and so on."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(reserved, 0)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name
