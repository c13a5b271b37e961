"""Photographs as people have them, and the range in which a model wants their pixels."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph

if TYPE_CHECKING:
    from PIL.Image import Image

_MOVING = ops.Resize | ops.Index | ops.Take | ops.Pad | ops.Transpose | ops.Concatenate | ops.Dropout


def open_image(path: Path | str) -> "Image":
    """An image as a viewer shows it, in RGB: upright, with 8 bits a channel, and on white where it is transparent."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path, formats=list(_formats().values())) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # `convert` would clip these to 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert("RGB")
    except UnidentifiedImageError:
        raise WeightportError(f"{path} is not an image in a known format. Use JPEG, PNG, WebP or the like.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise WeightportError(f"The image {path} cannot be read: {reason}. Replace it or leave it out.") from None


def takes_raw_pixels(graph: Graph, name: str) -> bool:
    """Whether the first layers scale an input far down, or subtract a mean of pixels in 0..255 from it."""
    gain, offsets, reached = 1.0, [0.0], {name}
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        last = graph[node.inputs[-1]].op
        if isinstance(node.op, ops.Rescale):
            gain *= max(map(abs, node.op.scale))
            offsets += node.op.offset
        elif isinstance(node.op, ops.Elementwise) and isinstance(last, ops.Constant):
            largest = max(map(abs, last.values))
            gain *= {"multiply": largest, "divide": 1 / (largest or 1)}.get(node.op.operator, 1)
            offsets += last.values if node.op.operator in ("add", "subtract") else ()
        elif not isinstance(node.op, _MOVING) and node.op != ops.Activation("identity"):
            break
        if gain > 20:  # it makes 0..255 of its input itself
            return False
        reached.add(node.name)
    return gain < 0.05 or max(map(abs, offsets)) > 20


def _formats() -> dict[str, str]:
    """Pillow's name for each extension. It knows more, but those are no photographs, or run other programs."""
    from PIL import Image

    wanted = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name in wanted}


def find_images(folder: Path) -> list[Path]:
    """The images in and below a folder, by their extensions, in a fixed order. Hidden files are passed over."""
    suffixes = _formats()
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
