"""The result of a verification, as data and as text."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from weightport.backends.runner import Engine

FLOAT32_LIMIT = 1e-4
FLOAT64_LIMIT = 1e-6

# Why the verdict is not a plain pass.
Cause = Literal["rounding", "fault", "undecided", "precision", "crash", "weights", "gradients", "flat"]


@dataclass(frozen=True)
class Difference:
    """One tensor, with its names in the two models. `error` is infinite for a NaN or another shape, as `remark` says.

    `spread` is how far the source's tensor moves between samples, relative to its size.
    """

    node: str
    source: str
    converted: str
    error: float
    limit: float
    spread: float = 0.0
    remark: str = ""

    @property
    def agrees(self) -> bool:
        return self.error <= self.limit

    @property
    def names(self) -> str:
        if self.source == self.converted:
            return f"{self.source} in both models"
        return f"{self.source} in the source, {self.converted} in the converted model"

    @property
    def finding(self) -> str:
        return self.remark if math.isinf(self.error) and self.remark else f"error {self.error:.1e}"


@dataclass(frozen=True)
class Comparison:
    """Both models in one precision. Each error is the largest over all batches. Layers are in execution order."""

    outputs: tuple[Difference, ...] = ()
    layers: tuple[Difference, ...] = ()

    @property
    def error(self) -> float:
        return max((output.error for output in self.outputs), default=math.inf)

    @property
    def differences(self) -> tuple[Difference, ...]:
        return (*self.layers, *self.outputs)

    @property
    def agrees(self) -> bool:
        return bool(self.outputs) and all(difference.agrees for difference in self.differences)


@dataclass(frozen=True)
class Divergence:
    """The first tensor over its limit, and the worst of the nearest compared ones that lead to it."""

    layer: Difference
    before: Difference | None


@dataclass(frozen=True)
class Training:
    """Gradients for the inputs and the trained weights, and every weight after one step of SGD, all in float64.

    `exact` says that no float32 rounding was left in the outputs.
    """

    inputs: tuple[Difference, ...]
    gradients: tuple[Difference, ...]
    updated: tuple[Difference, ...]
    exact: bool

    @property
    def differences(self) -> tuple[Difference, ...]:
        return (*self.gradients, *self.inputs, *self.updated)


@dataclass(frozen=True)
class Agreement:
    """The share of the user's images with the same best class, and with the same set of five best."""

    images: int
    top1: float | None
    top5: float | None


@dataclass(frozen=True)
class Party:
    """One of the two models: what it is, and what ran it."""

    origin: str
    engine: Engine | None
    notes: tuple[str, ...] = ()

    @property
    def ran_on(self) -> str:
        if not (engine := self.engine):
            return "no result"
        return f"{engine.framework} {engine.version}{f' on {engine.backend}' * bool(engine.backend)}, {engine.device}"


@dataclass(frozen=True)
class Report:
    """`passed` is None where the test proves nothing. A report is true only if it passed."""

    passed: bool | None
    cause: Cause | None
    explanation: str
    source: Party
    converted: Party
    inputs: tuple[str, ...] = ()
    float32: Comparison = field(default=Comparison(), repr=False)
    float64: Comparison | None = field(default=None, repr=False)
    divergence: Divergence | None = None
    training: Training | None = field(default=None, repr=False)
    agreement: Agreement | None = None
    notes: tuple[str, ...] = ()
    limit: float = FLOAT32_LIMIT
    archive: float | None = None  # the error of `model.keras` opened on its own

    @property
    def error(self) -> float:
        """The largest `max|a - b| / max|a|` of the outputs in float32, before and after a final softmax."""
        return self.float32.error

    @property
    def verdict(self) -> str:
        return {True: "Verified", False: "Verification failed", None: "Inconclusive"}[self.passed]

    def __bool__(self) -> bool:
        return self.passed is True

    def findings(self) -> list[tuple[str, str]]:
        """What each part of the verification found, under a label."""
        lines = []
        if self.divergence:
            layer, before = self.divergence.layer, self.divergence.before
            earlier = f"{before.finding} at {before.source}" if before else "only the input"
            lines += [("diverges", f"first at {layer.names}: {layer.finding}"), ("before it", earlier)]
        for label, comparison in (("float32", self.float32), ("float64", self.float64)):
            if comparison and comparison.outputs and (comparison.layers or self.float64):
                worst = max(comparison.outputs, key=lambda output: output.error)
                text = f"outputs: {worst.finding}, limit {worst.limit:.0e}"
                lines.append((label, text + _worst(f"; {len(comparison.layers)} layers", comparison.layers)))
        if self.archive is not None:
            lines.append(("archive", f"model.keras opened on its own: error {self.archive:.1e}"))
        if training := self.training:
            gradients = _worst(f"{len(training.gradients)} trained weights", training.gradients)
            lines.append(("gradients", "; ".join(filter(None, (_worst("input", training.inputs), gradients)))))
            if training.updated:
                lines.append(("SGD step", _worst(f"{len(training.updated)} weights", training.updated)))
        if agreement := self.agreement:
            shares = (("top-1", agreement.top1), ("top-5", agreement.top5))
            texts = [f"{name} agreement {share:.2%}" for name, share in shares if share is not None]
            lines.append(("images", ", ".join([f"{agreement.images} compared", *texts])))
        return lines

    def __str__(self) -> str:
        parties = {"source": self.source, "converted": self.converted}
        lines = self.findings() + [(label, f"{party.origin} ({party.ran_on})") for label, party in parties.items()]
        lines += [("note", note) for note in self.notes]
        return "\n".join([f"{self.verdict}: {self.explanation}", *(f"  {label:<10} {text}" for label, text in lines)])

    def to_json(self) -> dict[str, Any]:
        """Strict JSON data, in which an error that is not finite is null."""
        data: dict[str, Any] = {"passed": self.passed, "error": self.error, "limit": self.limit} | asdict(self)
        if self.float64:
            data["float64"] = {"error": self.float64.error, **data["float64"]}
        return dict(_strict(data))


def _worst(label: str, differences: tuple[Difference, ...]) -> str:
    worst = max(differences, key=lambda difference: difference.error, default=None)
    return f"{label}: at most {worst.error:.1e}" if worst else ""


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
