"""Print the table of PyTorch ops for docs/torch.md: python -m tools.torch_ops"""

from weightport.backends.torch.read import supported_ops


def table() -> str:
    rows = [f"| {group} | {', '.join(f'`{name}`' for name in names)} |" for group, names in supported_ops().items()]
    return "\n".join(["| Group | Ops |", "|---|---|", *rows])


if __name__ == "__main__":
    print(table())
