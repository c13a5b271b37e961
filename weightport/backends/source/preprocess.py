"""The `preprocess(image)` function of `model.py`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

from weightport.ir.model import Framework, Preprocessing
from weightport.ir.weights import Array


def _resizing(p: Preprocessing) -> list[str]:
    height, width = p.size
    method = f"Image.Resampling.{p.interpolation.upper()}"
    if p.short_side is None:
        return [f"image = image.resize(({width}, {height}), {method})"]
    # The long side is truncated and the offsets are rounded to even, as in torchvision: a pixel's shift shows.
    return [
        f"width, height = ({p.short_side} * side // min(image.size) for side in image.size)",
        f"left, top = round((width - {width}) / 2), round((height - {height}) / 2)",
        f"image = image.resize((width, height), {method})",
        f"image = image.crop((left, top, left + {width}, top + {height}))",
    ]


def _scaling(p: Preprocessing) -> list[str]:
    channels = {"RGB": "", "BGR": "[..., ::-1]", "L": "[..., None]"}[p.channels]
    divided = f" / {_number(p.divisor)}" if p.divisor != 1 else ""
    comment = "  # the network takes BGR" if p.channels == "BGR" else ""
    lines = [f"x = np.array(image, dtype=np.float32){channels}{divided}{comment}"]
    if any(value != 0 for value in p.mean):
        lines.append(f"x = x - {_per_channel(p.mean)}")
    if any(value != 1 for value in p.std):
        lines.append(f"x = x / {_per_channel(p.std)}")
    return lines


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _per_channel(values: Sequence[float]) -> str:
    if len(set(values)) == 1:
        return _number(values[0])
    return f"np.array([{', '.join(map(_number, values))}], dtype=np.float32)"


def preprocess_source(p: Preprocessing, framework: Framework) -> tuple[list[str], str]:
    """The import lines that the function needs, and its text, which ends in a newline."""
    imports, batch = ["import numpy as np"], "x[None]"
    shape = [1, *p.size, len(p.channels)]
    if framework == "torch":
        imports.append("import torch")
        batch = "torch.from_numpy(x.transpose(2, 0, 1).copy())[None]"
        shape = [1, len(p.channels), *p.size]
    body = [
        f'"""Turn a PIL image into a batch of one, of shape {shape}."""',
        "from PIL import Image  # imported here, so that the network loads without Pillow",
        "",
        f'image = image.convert("{"L" if p.channels == "L" else "RGB"}")',
        *_resizing(p),
        *_scaling(p),
        f"return {batch}",
    ]
    return imports, "".join(f"{line}\n" for line in ["def preprocess(image):", *(s and f"    {s}" for s in body)])


@cache
def preprocessor(p: Preprocessing) -> Callable[[Any], Array]:
    """That same function, giving a channels-last NumPy batch."""
    imports, text = preprocess_source(p, "keras")
    namespace: dict[str, Any] = {}
    exec("\n".join([*imports, text]), namespace)
    return cast(Callable[[Any], Array], namespace["preprocess"])
