"""How the user wants a source read."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from weightport.checkpoints import Resolved, resolve
from weightport.errors import WeightportError
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints
from weightport.sources.provenance import with_provenance

_OPTIONS = {"weights": "--weights", "settings": "--set", "input_shapes": "--input-shape"}


@dataclass(frozen=True)
class Request:
    """`weights` is `imagenet`, `random`, `hf:OWNER/NAME` or the absolute path of a file that exists."""

    framework: Framework | None
    weights: str | None
    settings: dict[str, Any]
    input_shapes: tuple[Ints, ...]
    with_weights: bool

    def refuse(self, what: str, *options: Literal["weights", "settings", "input_shapes"]) -> None:
        """An option that would have no effect is a mistake."""
        for option in options:
            if getattr(self, option):
                raise WeightportError(f"{_OPTIONS[option]} does not apply to {what}. Leave it out.")

    def expect(self, framework: Framework, what: str) -> None:
        if self.framework not in (None, framework):
            raise WeightportError(f"{what} is a {framework} model, not a {self.framework} one. Leave --from out.")

    def resolve(self) -> Resolved | None:
        """The file of weights for a source that is no spec, if one is wanted."""
        if self.weights is None or self.weights == "random" or not self.with_weights:
            return None
        if self.weights == "imagenet":
            raise WeightportError(
                "--weights imagenet goes with a name from `weightport list`. Give a file or hf:OWNER/NAME, or let the "
                "callable fetch its own, as in --set weights=DEFAULT."
            )
        return resolve(self.weights)

    def record(self, model: Model, found: Resolved | None, **origin: Any) -> Model:
        """Complete what a reader noted of a source with its `origin`, and with how it was asked for."""
        asked: dict[str, Any] = {"weights": self.weights, "settings": self.settings, "input_shapes": self.input_shapes}
        return with_provenance(model, replace(model.source, **asked, **origin), found)
