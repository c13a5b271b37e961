"""Fuzz the reader of `weightport.json`. Anything but a `WeightportError` is a fault.

pip install atheris
python -m tools.fuzz_manifest -max_total_time=120
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["weightport"]):
    from weightport.errors import WeightportError
    from weightport.ir.serial import encode
    from weightport.manifest import NAME, parse_manifest

from tests.ir.test_ops import FITS
from tools.fuzzing import places

SEEDS = [path.read_text() for path in sorted(Path(__file__).parents[1].glob(f"tests/fixtures/format1/*/{NAME}"))]
OPS = [json.dumps(encode(op)) for op, _, _ in FITS]
ODD = [None, True, 0, -1, 1, 2, 2**31, 10**400, 0.5, float("nan"), "inf", "", "same", [], [[]], [None], [0], {}]


def edit(data: Any, choose: Any) -> None:
    while choose.remaining_bytes():
        nodes = data["graph"]["nodes"]
        node = choose.PickValueInList(nodes)
        action = choose.ConsumeIntInRange(0, 5)
        found = list(places(data if action == 0 else node))
        holder, key = choose.PickValueInList(found)
        if action == 1:
            node["op"] = json.loads(choose.PickValueInList(OPS))
        elif action == 2:
            del holder[key]
        elif action == 3:
            other, its_key = choose.PickValueInList(found)
            holder[key] = json.loads(json.dumps(other[its_key]))
        elif action == 4:
            holder[key] = choose.ConsumeIntInRange(-3, 12)
        else:
            holder[key] = json.loads(json.dumps(choose.PickValueInList(ODD)))


def attempt(content: bytes) -> None:
    choose = atheris.FuzzedDataProvider(content)
    data = json.loads(choose.PickValueInList(SEEDS))
    with suppress(LookupError, TypeError, ValueError):  # an edit has removed what the next one works on
        edit(data, choose)
    for text in (content, json.dumps(data).encode()):
        with suppress(WeightportError):
            parse_manifest(text)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-max_len=24", *sys.argv[1:]], attempt)
    atheris.Fuzz()
