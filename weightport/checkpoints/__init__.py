"""From what `--weights` names to a local file, and to what is known about its weights."""

from dataclasses import dataclass, field
from pathlib import Path

from weightport.checkpoints.labels import imagenet_ids, imagenet_labels
from weightport.checkpoints.published import PUBLISHED, Checkpoint
from weightport.ir.model import Preprocessing

__all__ = ["PUBLISHED", "Checkpoint", "Resolved", "imagenet_ids", "imagenet_labels", "resolve"]


@dataclass(frozen=True)
class Resolved:
    """Of a user's own file nothing is known, not even `transform_input`, which no state dict holds."""

    path: Path
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    licence: str | None = None
    transform_input: bool | None = None
    hashes: dict[str, str] = field(default_factory=dict)


def _published(checkpoint: Checkpoint, path: Path, hashes: dict[str, str]) -> Resolved:
    labels = imagenet_labels()
    return Resolved(path, checkpoint.preprocessing, labels, checkpoint.licence, checkpoint.transform_input, hashes)


def resolve(weights: str | Checkpoint, network: str | None = None) -> Resolved:
    """Fetch a checkpoint or `hf:OWNER/NAME`, or look at a file. `network` is the zoo's name for what it has to fit."""
    from weightport.checkpoints import download, hub

    if isinstance(weights, Checkpoint):
        return _published(weights, *download.fetch(weights))
    if weights.startswith("hf:"):
        repository = hub.repository(weights)
        config = hub.timm_config(repository, network)
        path, licence = hub.weights_file(repository), hub.licence(repository)
        if not config:
            return Resolved(path, licence=licence)
        # timm's classes take their input as it comes.
        return Resolved(path, hub.preprocessing(config, repository), hub.labels(config), licence, transform_input=False)
    path = Path(weights)
    for whole in filter(None, (checkpoints.get(network or "") for checkpoints in PUBLISHED.values())):
        for checkpoint in filter(None, (whole, whole.headless, whole.earlier)):
            if path.name == checkpoint.path.name and download.is_copy(path, checkpoint):
                return _published(checkpoint, path, {})
    return Resolved(path)
