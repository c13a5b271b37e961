"""Print the table of Keras layers for docs/keras.md: python -m tools.keras_layers"""

import re
from collections.abc import Iterable

from weightport.backends.keras.read import layers, tensorflow_ops
from weightport.backends.keras.read.layers import LAYERS, OPERATIONS
from weightport.backends.keras.read.layers.activation import ACTIVATIONS


def _listed(names: Iterable[str]) -> str:
    """Names in backticks, with `Conv1D`, `Conv2D` and `Conv3D` as `Conv{1,2,3}D`."""
    families: dict[str, list[str]] = {}
    for name in sorted(names):
        families.setdefault(re.sub("[123](?=D)", "#", name), []).extend(re.findall("[123](?=D)", name))
    return ", ".join(f"`{name.replace('#', '{' + ','.join(ranks) + '}')}`" for name, ranks in families.items())


def table() -> str:
    """A Markdown table of every layer, op and activation that is read."""
    rows: list[tuple[str, ...]] = [("Family", "Layers", "Op classes"), ("---",) * 3]
    for family in layers.FAMILIES:
        names = ([n for n, f in known.items() if f.__module__ == family.__name__] for known in (LAYERS, OPERATIONS))
        rows.append((str(family.__doc__), *map(_listed, names)))
    rows.append(("Activations by name", _listed(["linear", *ACTIVATIONS]), ""))
    rows.append(("`TFOpLambda` functions", "", _listed(tensorflow_ops.FUNCTIONS)))
    rows.append(("`TensorFlowOpLayer` ops", "", _listed(tensorflow_ops.RAW_OPS)))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
