"""Names and lists as messages show them."""

from collections.abc import Sequence

TITLES = {"keras": "Keras", "torch": "PyTorch"}


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, but for those in `keep`, so that no terminal or XML parser acts on them."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def abridged(entries: Sequence[str], shown: int = 3) -> str:
    """The first few entries, and how many more there are."""
    return ", ".join(entries[:shown]) + (f" and {len(entries) - shown} more" if len(entries) > shown else "")
