"""Print the table of networks for docs/zoo.md: python -m tools.zoo_table"""

from weightport.checkpoints import PUBLISHED, Checkpoint
from weightport.checkpoints.published import SCALINGS, scaled
from weightport.ir.describe import sample_shape
from weightport.specs import NETWORKS


def _weights(checkpoint: Checkpoint | None) -> list[str]:
    if checkpoint is None:
        return ["", ""]
    steps = checkpoint.preprocessing
    scaling = next(name for name in SCALINGS if scaled(steps, name) == steps)
    resize = f"crop from {steps.short_side}" if steps.short_side else "squeeze"
    return [checkpoint.licence + (", mirrored" if checkpoint.mirror else ""), f"{resize}, `{scaling}`"]


def table() -> str:
    rows = [["Name", "Network", "`--from`", "Input", "Parameters", "ImageNet weights", "Preprocessing"]]
    rows.append(["---", "---", "---", "---", "--:", "---", "---"])
    for name, network in NETWORKS.items():
        versions = list(network.versions.items())
        alike = len(versions) == 2 and versions[0][1] == versions[1][1]
        for framework, version in versions[:1] if alike else versions:
            graph = version.build()
            what = [f"`{name}`", network.title, "either" if alike else framework]
            sizes = [sample_shape(graph[graph.inputs[0]].shape), f"{graph.parameters:,}"]
            rows.append([*what, *sizes, *_weights(PUBLISHED[framework].get(name))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
