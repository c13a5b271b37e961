"""A safetensors writer that holds one tensor at a time; the library's takes them all at once."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from weightport.backends.emitted import slabs
from weightport.ir.weights import Weight


def write_safetensors(weights: Mapping[str, Weight], path: Path) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for key, weight in weights.items():
        start, end = end, end + 4 * math.prod(weight.shape)
        header[key] = {"dtype": "F32", "shape": weight.shape, "data_offsets": (start, end)}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for weight in weights.values():
            file.writelines(slabs(weight))
