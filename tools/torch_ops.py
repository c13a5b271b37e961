"""Print the table of PyTorch ops for docs/torch.md: python -m tools.torch_ops"""

from weightport.backends.torch.read.evaluation import READERS
from weightport.backends.torch.read.trace import SPLITS


def table() -> str:
    groups = {"Indexing": list(SPLITS)}
    for name, reader in READERS.items():
        groups.setdefault(reader.group, []).append(name)
    rows = [
        f"| {group} | {', '.join(f'`{name}`' for name in sorted(names, key=lambda name: name.lstrip('_')))} |"
        for group, names in sorted(groups.items())
    ]
    return "\n".join(["| Group | Ops |", "|---|---|", *rows])


if __name__ == "__main__":
    print(table())
