"""Whether the two models fine-tune alike. Float32 would not tell: one ReLU that rounds the other way shows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.backends.runner import Step
from weightport.ir.shapes import invert
from weightport.ir.weights import Array, Weight
from weightport.verification.comparison import Pair, Trial
from weightport.verification.inputs import Batch, Inputs
from weightport.verification.measure import measure
from weightport.verification.report import Difference, Training
from weightport.verification.sides import Side

LEARNING_RATE = 0.01
# A bias before a batch norm has no gradient, and rounding is all there is to compare. So a gradient is measured
# against at least this share of the model's largest.
_FLOOR = 1e-6
_EXACT = 1e-11  # float64's own rounding stays below this


def _steps(pair: Pair, trial: Trial) -> tuple[Step, Step]:
    rng = np.random.default_rng(0)
    shaped = zip(trial.results[0].outputs, pair.source.outputs, strict=True)
    cotangents = [rng.standard_normal(output.transpose(invert(layout)).shape) for output, layout in shaped]

    def arguments(side: Side) -> tuple[Any, ...]:
        def laid_out(arrays: Sequence[Array], layouts: Sequence[Any]) -> list[Array]:
            return [array.transpose(layout) for array, layout in zip(arrays, layouts, strict=True)]

        return laid_out(trial.batch.arrays, side.inputs), laid_out(cotangents, side.outputs)

    return pair.ask("step", arguments)


def _after(step: Step, name: str) -> Array:
    return step.weights[name] - LEARNING_RATE * step.gradients.get(name, 0.0)


def compare_training(pair: Pair, inputs: Inputs, weights: Mapping[str, Weight]) -> Training:
    """`weights` are the converted model's, each with its origin in the source and the steps that lead from there.

    A constant that was rounded to float32 can tip a ReLU on one batch. A fault shows on every batch.
    """
    for seed in (2, 3, 4):
        training = _compare(pair, inputs.noise(seed), weights)
        if training.exact or all(found.agrees for found in training.differences):
            break
    return training


def _compare(pair: Pair, batch: Batch, weights: Mapping[str, Weight]) -> Training:
    trial = pair.run(batch, "float64", layers=False)
    source, converted = _steps(pair, trial)
    limit = max(pair.limit(name, "float64") for name in pair.graph.outputs)
    floor = _FLOOR * max((float(np.abs(gradient).max()) for gradient in source.gradients.values()), default=0.0)
    inputs = []
    for index, name in enumerate(pair.graph.inputs):
        found = zip((source, converted), pair.sides, strict=True)
        a, b = (step.input_gradients[index].transpose(invert(side.inputs[index])) for step, side in found)
        if index not in trial.results[0].integer_inputs:
            inputs.append(measure((name, f"the input {name!r}", f"the input {name!r}"), a, b, limit))

    gradients, updated = [], []
    for name, weight in weights.items():
        origin = weight.origin
        names = (name, repr(origin) if origin else "no weight", repr(name))
        trains = [origin in source.gradients, name in converted.gradients]
        if origin and (origin not in source.weights or name not in converted.weights):
            side = "converted model" if origin in source.weights else "source"
            gradients.append(Difference(*names, math.inf, limit, remark=f"the {side} has no such weight"))
        elif trains[0] != trains[1]:
            side = "source" if trains[1] else "converted model"
            gradients.append(Difference(*names, math.inf, limit, remark=f"it is frozen in the {side} only"))
        elif origin:
            if trains[0]:
                a = weight.arrange(source.gradients[origin])
                gradients.append(measure(names, a, converted.gradients[name], limit, floor))
            a = weight.arrange(_after(source, origin))
            updated.append(measure(names, a, _after(converted, name), limit, LEARNING_RATE * floor))
    # A Keras weight has several names, which all lead to one array.
    claimed = {id(source.gradients.get(weight.origin or "")) for weight in weights.values()}
    for origin, gradient in {id(g): (key, g) for key, g in reversed(source.gradients.items())}.values():
        if id(gradient) not in claimed and gradient.any():
            remark = "it trains in the source, and is a constant or folded into others in the converted model"
            gradients.append(Difference(origin, repr(origin), "no weight", math.inf, limit, remark=remark))
    first, second, third = (tuple(replace(d, spread=0.0) for d in part) for part in (inputs, gradients, updated))
    return Training(first, second, third, exact=trial.comparison.error < _EXACT)
