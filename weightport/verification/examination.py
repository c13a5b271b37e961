"""The course of a verification, from the first batch to the verdict."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from weightport import progress
from weightport.backends.runner import Result
from weightport.errors import WeightportError
from weightport.ir.weights import Array, Weight
from weightport.verification.comparison import Pair, SideFailure, Trial, merge
from weightport.verification.diagnosis import first_divergence, flat_outputs, has_jump, is_rounding, unproven_outputs
from weightport.verification.inputs import Batch, Inputs
from weightport.verification.measure import NOT_FINITE_IN_CONVERTED, NOT_FINITE_IN_SOURCE, measure
from weightport.verification.report import FLOAT32_LIMIT, FLOAT64_LIMIT, Agreement, Cause, Comparison, Party, Report
from weightport.verification.training import compare_training
from weightport.wording import abridged


@dataclass(frozen=True)
class Plan:
    """What to do beyond comparing outputs on one batch. A miss brings in layers and float64 by itself.

    `batches` replace the default ones. `weights` are those that the converted model should have, with their origins.
    `single` adds a batch of one.
    """

    thorough: bool = False
    float64: bool = False
    gradients: bool = False
    weights: Mapping[str, Weight] = field(default_factory=dict)
    images: Path | None = None
    batches: Sequence[Batch] = ()
    single: bool = False


def examine(pair: Pair, inputs: Inputs, plan: Plan) -> Report:
    examination = _Examination(pair, inputs, plan)
    try:
        return examination.run()
    except SideFailure as failure:
        if failure.side is pair.source:
            raise WeightportError(
                f"Cannot verify, since the source does not run in its own framework ({pair.source.origin}): "
                f"{_brief(failure)}\nWith --no-verify, weightport converts without this check."
            ) from None
        return examination.crashed(failure)


def _brief(failure: Exception) -> str:
    """Keras' errors can quote a whole config, and are set in bold."""
    text = re.sub(r"\x1b\[\d+m", "", str(failure))
    return text if len(text) < 700 else f"{text[:400]} [...] {text[-250:]}"


def _is_finite(trial: Trial) -> bool:
    return all(output.remark != NOT_FINITE_IN_SOURCE for output in trial.comparison.outputs)


def _same_best(a: Array, b: Array, count: int) -> float:
    """The share of the rows, which in a segmenter are pixels, whose `count` best classes are the same."""
    first, second = (np.sort(np.argsort(-x, axis=-1, kind="stable")[..., :count], axis=-1) for x in (a, b))
    return float((first == second).all(axis=-1).mean())


class _Examination:
    def __init__(self, pair: Pair, inputs: Inputs, plan: Plan) -> None:
        self.pair, self.graph, self.inputs, self.plan = pair, pair.graph, inputs, plan
        self.tried: list[Trial] = []
        self.results: tuple[Result, Result] | None = None
        self.agreement: Agreement | None = None
        self.notes: list[str] = []
        self.current: Batch | None = None

    @property
    def float32(self) -> Comparison:
        return merge(self.graph, (trial.comparison for trial in self.tried))

    def run(self) -> Report:
        plan = self.plan
        images = self.inputs.images(plan.images) if plan.images else None
        self._try_batches()
        if plan.single and self.float32.agrees:
            self._try_single()
        if images:
            self._try_images(*images)
        if flat_outputs(self.graph, self.float32) or not self.float32.agrees:
            self._add_layers()
        edited = self._edited_weights()
        report = self._judge(suspect=bool(edited))
        if report.passed is not False and (name := next(filter(edited.get, edited), None)):
            text = f"values of {name!r} were changed. These inputs do not show it, but others may."
            report = replace(report, passed=False, cause="weights", explanation=text)
        if plan.gradients and report.passed is not False:
            return self._with_training(report, plan.weights)
        return report

    def crashed(self, failure: SideFailure) -> Report:
        layers = failure.layers
        if not layers and self.current:
            try:
                self.pair.run(self.current, "float32", layers=True)
            except SideFailure as again:
                layers = again.layers
        comparison = Comparison(layers=layers)
        report = self._report(False, "crash", f"the converted model does not run: {_brief(failure)}")
        return replace(report, float32=comparison, divergence=first_divergence(self.graph, comparison))

    def _trial(self, batch: Batch, layers: bool) -> Trial:
        self.current = batch
        trial = self.pair.run(batch, "float32", layers)
        self.results = trial.results
        for side, result in zip(self.pair.sides, trial.results, strict=True):
            if side.device == "cuda" and not result.engine.device.startswith("cuda"):
                raise WeightportError(f"{side.origin} ran on {result.engine.device}, not on a GPU. Use --device cpu.")
        return trial

    def _try_batches(self) -> None:
        plan = self.plan
        progress.step("Comparing layer by layer" if plan.thorough else "Comparing outputs")
        batches = plan.batches or [self.inputs.first(), *([self.inputs.second()] if plan.thorough else [])]
        trials = [self._trial(batch, plan.thorough) for batch in batches]
        # Inputs of our own making may lie outside what the source can take. That is no fault of the conversion.
        self.tried = [trial for trial in trials if plan.batches or _is_finite(trial)]
        for batch in self.inputs.rescaled():
            if self.tried and not (self.float32.agrees and flat_outputs(self.graph, self.float32)):
                break
            if _is_finite(trial := self._trial(batch, plan.thorough)):
                self.tried.append(trial)
        self.tried = self.tried or trials

    def _try_single(self) -> None:
        """Code may take another course for one sample, which no trace shows.

        A source's `squeeze()` drops the batch axis then, or breaks it. That leaves nothing to compare.
        """
        batch = Batch("a single sample", tuple(array[:1] for array in self.tried[0].batch.arrays))
        try:
            trial = self._trial(batch, layers=False)
        except SideFailure as failure:
            if failure.side is self.pair.source:
                return
            raise
        if all(a.shape == b.shape for a, b in trial.scores) and _is_finite(trial) and not trial.comparison.agrees:
            self.tried.append(trial)

    def _try_images(self, count: int, batches: Iterable[Batch]) -> None:
        """Only the worst batch is kept for a closer look."""
        worst: Trial | None = None
        same: dict[int, float] = {}
        with progress.bar("Comparing on the images", count) as advance:
            for batch in batches:
                trial = self._trial(batch, layers=False)
                if worst is None or trial.comparison.error > worst.comparison.error:
                    worst = trial
                a, b = trial.scores[0]
                for best in (1, 5):
                    if a.shape == b.shape and a.ndim > 1 and a.shape[-1] > best:
                        same[best] = same.get(best, 0) + _same_best(a, b, best) * len(a)
                advance(len(batch.arrays[0]))
        self.tried += [worst] if worst else []
        self.agreement = Agreement(count, *(same[best] / count if best in same else None for best in (1, 5)))

    def _add_layers(self) -> None:
        flat = self.float32.agrees
        for index, trial in enumerate(self.tried):
            if not trial.comparison.layers and (flat or not trial.comparison.agrees):
                progress.step("Comparing layer by layer")
                self.tried[index] = self._trial(trial.batch, layers=True)

    def _edited_weights(self) -> dict[str, bool]:
        """The weights that are not as they were converted, and whether each was changed in a few values only.

        A tensor that changed throughout may have been rearranged or rescaled to no effect.
        """
        edited = {}
        for name, weight in self.plan.weights.items():
            held = self.pair.converted_weight(name)
            if held is not None and not measure((name, name, name), own := weight.array(), held, FLOAT64_LIMIT).agrees:
                edited[name] = own.shape == held.shape and int((own != held).sum()) <= max(1, own.size // 4)
        if edited:
            self.notes.append(f"These weights are not the source's: {abridged(list(map(repr, edited)))}.")
        return edited

    def _judge(self, suspect: bool) -> Report:
        """Float64 settles what float32 leaves in doubt."""
        float32, wanted = self.float32, self.plan.float64
        if broken := [d for d in float32.differences if d.remark in (NOT_FINITE_IN_SOURCE, NOT_FINITE_IN_CONVERTED)]:
            return self._failed("fault", f"{broken[0].remark}.", float32)
        doubtful = [
            trial
            for trial in self.tried
            if wanted or suspect or not trial.comparison.agrees or has_jump(trial.comparison)
        ]
        if not doubtful:
            return self._agreed(None)
        progress.step("Comparing in float64")
        try:
            exact = [self.pair.run(trial.batch, "float64", layers=True) for trial in doubtful]
        except SideFailure as failure:
            obstacle = f"{failure.side.origin} does not run in float64: {_brief(failure)}"
            if not float32.agrees:
                return self._failed("undecided", f"{self._measured}. It may be rounding, but {obstacle}", float32)
            if wanted:
                raise WeightportError(f"{obstacle}\nLeave out --float64, or try KERAS_BACKEND=torch.") from None
            return self._agreed(None)
        for reason in dict.fromkeys(self.pair.rounded.values()):
            self.notes.append(f"In float64 the limit stays {FLOAT32_LIMIT:.0e} where {reason}.")
        float64 = merge(self.graph, (trial.comparison for trial in exact))
        rounding = all(is_rounding(self.graph, *trials) for trials in zip(doubtful, exact, strict=True))
        if divergence := first_divergence(self.graph, float64):
            inexact, text = self.pair.rounded.get(divergence.layer.node), "It stays in float64: a fault, not rounding."
            if float32.error <= FLOAT32_LIMIT:
                text = f"{self._measured} in the outputs, but a closer look shows a difference. {text}"
                report = self._failed("fault", text, float64)
            elif inexact and rounding:
                text = f"{self._measured}. It may be rounding, but float64 cannot tell, as {inexact}."
                report = self._failed("undecided", text, float64)
            else:
                report = self._failed("fault", f"{self._measured}. {text}", float64)
        elif not rounding:
            text = (
                f"{self._measured}. The models agree in float64, but in float32 the converted one is far less exact "
                "than the source. Does it use autocast or TF32?"
            )
            report = self._failed("precision", text, float32)
        else:
            report = self._agreed(float64)
        return replace(report, float64=float64)

    @property
    def _measured(self) -> str:
        worst = max(self.float32.outputs, key=lambda output: output.error)
        return f"{worst.finding}, limit {FLOAT32_LIMIT:.0e}"

    def _failed(self, cause: Cause, explanation: str, deciding: Comparison) -> Report:
        return replace(self._report(False, cause, explanation), divergence=first_divergence(self.graph, deciding))

    def _agreed(self, float64: Comparison | None) -> Report:
        float32 = self.float32
        if unproven := unproven_outputs(self.graph, float32):
            text = (
                f"the models agree ({self._measured}), but that proves nothing, as "
                f"{' and '.join(map(repr, unproven))} barely depends on the input. Are the weights trained?"
            )
            return self._report(None, "flat", text)
        if flat_outputs(self.graph, float32):
            self.notes.append("An output barely depends on the input, so the proof rests on the layers before it.")
        if float64 and not float32.agrees:
            text = (
                f"error {float64.error:.1e} in float64. Float32 misses its limit of {FLOAT32_LIMIT:.0e} "
                f"({max(found.error for found in float32.differences):.1e}) through rounding alone: "
                "the network is ill-conditioned."
            )
            return self._report(True, "rounding", text)
        return self._report(True, None, f"{self._measured}.")

    def _with_training(self, report: Report, weights: Mapping[str, Weight]) -> Report:
        progress.step("Comparing gradients")
        try:
            training = compare_training(self.pair, self.inputs, weights)
        except SideFailure as failure:
            text = f"{failure.side.origin} cannot be differentiated in float64: {_brief(failure)}"
            if failure.side is self.pair.source:
                raise WeightportError(f"{text}\nLeave out --gradients, or try KERAS_BACKEND=torch.") from None
            return replace(report, passed=False, cause="gradients", explanation=text)
        if wrong := [found for found in training.differences if not found.agrees]:
            # A weight that is missing or frozen explains the others.
            worst = max(wrong, key=lambda found: found.error)
            text = f"the outputs agree, but training does not. Furthest apart is {worst.names}: {worst.finding}."
            if not training.exact and not worst.remark:
                text += " Float32 constants keep the models slightly apart, which may tip a ReLU in a large network."
            report = replace(report, passed=False, cause="gradients", explanation=text)
        return replace(report, training=training)

    def _report(self, passed: bool | None, cause: Cause | None, explanation: str) -> Report:
        source, converted = (
            Party(side.origin, result.engine, result.notes) if result else Party(side.origin, None)
            for side, result in zip(self.pair.sides, self.results or (None, None), strict=True)
        )
        notes = [
            f"{side.origin} is set to {' and '.join(sorted(other))}, and was run in float32."
            for side, result in zip(self.pair.sides, self.results or (), strict=False)
            if (other := result.types - {"float32"})
        ]
        inputs = tuple(str(trial.batch) for trial in self.tried)
        return Report(
            passed, cause, explanation, source, converted, inputs, self.float32,
            agreement=self.agreement, notes=(*notes, *self.notes),
        )  # fmt: skip
