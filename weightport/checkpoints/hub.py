"""Files from huggingface.co, and what a timm repository says about its weights."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from weightport import progress
from weightport.checkpoints.labels import imagenet_labels
from weightport.checkpoints.network import CONNECT_SECONDS, reason, within
from weightport.errors import WeightportError
from weightport.ir.model import Preprocessing
from weightport.ir.serial import decode

SAFETENSORS = "model.safetensors"


def cached(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def fetch(repository: str, name: str) -> Path | None:
    """A repository's file, or None if it has none of that name. Without a network, the cached one will do."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    url, patience = hf_hub_url(repository, name), constants.HF_HUB_ETAG_TIMEOUT
    timeouts: Any = (CONNECT_SECONDS, patience)
    try:
        # The download alone would keep trying an unreachable host for half a minute.
        within(patience, lambda: get_hf_file_metadata(url, timeout=timeouts))
        if not cached(repository, name):
            progress.step(f"Downloading {name} from {repository}")
        return Path(hf_hub_download(repository, name))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the errors of its HTTP client have no base in common with its own
        if path := cached(repository, name):
            return path
        raise WeightportError(
            f"Could not download {url}: {reason(error)}. Check the name, or use `--weights FILE` or `--weights random`."
        ) from None


def repository(weights: str) -> str:
    """The `OWNER/NAME` of `hf:OWNER/NAME`."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    name = weights.removeprefix("hf:")
    with suppress(ValueError):
        validate_repo_id(name)
        if "/" in name:
            return name
    raise WeightportError(f"Expected hf:OWNER/NAME, such as hf:timm/resnet50.a1_in1k, got {weights!r}.")


def weights_file(repository: str) -> Path:
    if path := fetch(repository, SAFETENSORS) or fetch(repository, "pytorch_model.bin"):
        return path
    raise WeightportError(
        f"hf:{repository} has neither {SAFETENSORS} nor pytorch_model.bin. Download its weights and give the file."
    )


def timm_config(repository: str, network: str | None) -> dict[str, Any]:
    """A repository's configuration if timm wrote it, else nothing. `network` is what it has to be for."""
    path = fetch(repository, "config.json")
    try:
        config = json.loads(path.read_bytes()) if path else {}
    except (ValueError, RecursionError) as error:
        raise WeightportError(f"The config.json of hf:{repository} is damaged: {error}.") from None
    if not isinstance(config, dict) or not isinstance(config.get("pretrained_cfg"), dict):
        return {}
    # Some of timm's variants have the same tensors and compute something else.
    architecture, changes = config.get("architecture"), config.get("model_args")
    if network and (not f"_{architecture}".endswith(f"_{network}") or changes):
        raise WeightportError(
            f"hf:{repository} is for {architecture!r}{f' with {changes}' if changes else ''}, not for {network}. "
            "Name that network, or convert timm's own class as a callable."
        )
    return config


def preprocessing(config: dict[str, Any], repository: str) -> Preprocessing:
    """What timm does to an image for evaluation."""
    stated, where = config["pretrained_cfg"], f"The preprocessing in the config.json of hf:{repository}"
    try:
        channels, height, width = stated["input_size"]
        mode, share = stated.get("crop_mode", "center"), stated.get("crop_pct") or 0.875
        if (mode, height) != ("center", width) and (mode, share) != ("squash", 1):
            raise ValueError("only the crop of a central square and a plain resize are supported")
        data = {
            "size": [height, width],
            "short_side": math.floor(height / share) if mode == "center" else None,
            "interpolation": stated["interpolation"],
            "channels": {1: "L", 3: "RGB"}[channels],
            "divisor": 255.0,
            "mean": stated["mean"],
            "std": stated["std"],
        }
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise WeightportError(f"{where} cannot be used ({error!r}). Download its weights and give the file.") from None
    return decode(Preprocessing, data, where)


def labels(config: dict[str, Any]) -> tuple[str, ...]:
    """As timm has it, a thousand classes without names are ImageNet's."""
    names = config.get("label_names")
    if isinstance(names, list):
        return tuple(map(str, names))
    return imagenet_labels() if config.get("num_classes") == len(imagenet_labels()) else ()


def licence(repository: str) -> str | None:
    """The licence in the header of the model card."""
    card = fetch(repository, "README.md")
    header = card.read_text(encoding="utf-8", errors="replace").partition("\n---")[0] if card else ""
    found = re.search(r"^license: *['\"]?([\w.+-]+)", header, re.MULTILINE)
    return found[1] if found else None
