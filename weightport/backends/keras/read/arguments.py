"""Bind a layer's config and call arguments to the parameters of the function that reads it.

Its signature is the whole account: a key that it does not name, or a value outside its annotation, is refused.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from weightport.backends.keras.read.network import Refusal
from weightport.ir.weights import Array

# What acts only when a model is built or trained by Keras itself.
TRAINING_AIDS = ("_regularizer", "_constraint")
_IRRELEVANT_ENDINGS = (*TRAINING_AIDS, "_initializer")
_IRRELEVANT = {"seed", "rng_type", "autocast", "lora_rank", "lora_alpha"}
UNKNOWN = object()  # the result of a refused layer, which fits anywhere so that the walk can go on
_NO_FIT = object()


def is_irrelevant(key: str) -> bool:
    return key in _IRRELEVANT or key.endswith(_IRRELEVANT_ENDINGS)


def policy_name(dtype: object) -> str:
    """The name of a dtype policy, which a config holds as that name or as an object."""
    match dtype:
        case None:
            return "float32"
        case str(name) | {"class_name": "DTypePolicy" | "FloatDTypePolicy" | "Policy", "config": {"name": str(name)}}:
            if name.removeprefix("mixed_") in ("float16", "bfloat16", "float32", "float64", "_infer"):
                return name
    raise Refusal(f"its dtype policy {dtype!r:.120} is quantised or not a float one; save the float model")


@cache
def _parameters(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters after the first, and whether the function takes any other keyword too."""
    every = list(inspect.signature(function).parameters.values())[1:]
    named = {parameter.name: parameter for parameter in every if parameter.kind is not parameter.VAR_KEYWORD}
    return named, len(named) < len(every)


def bind(function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `function`. Its first parameter, the call, is not among them."""
    parameters, takes_any = _parameters(function)
    if len(args) > len(parameters):
        raise Refusal(f"is given {len(args)} arguments, and takes {len(parameters)}")
    given = dict(zip(parameters, args, strict=False))
    unknown = [key for key in keywords if key not in parameters or key in given]
    if unknown and not takes_any:
        raise Refusal(f"has settings that weightport does not know: {', '.join(map(repr, unknown))}")
    given = keywords | given
    bound = {}
    for name, parameter in parameters.items():
        if name in given:
            bound[name] = _fit(parameter.annotation, given[name])
            if bound[name] is _NO_FIT:
                raise Refusal(f"{name}={given[name]!r:.80} is not supported{_choices(parameter.annotation)}")
        elif parameter.default is parameter.empty:
            raise Refusal(f"lacks the setting {name!r}")
    return bound


def _choices(kind: Any) -> str:
    return f" (only {' or '.join(map(repr, get_args(kind)))})" if get_origin(kind) is Literal else ""


def _fit(kind: Any, value: Any) -> Any:
    """`value` as the annotation `kind` describes it, or `_NO_FIT`."""
    if kind is Any or value is UNKNOWN:
        return value
    if kind is int or kind is float:
        if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > 2**63) or math.isnan(value):
            return _NO_FIT
        return kind(value) if kind is float or (abs(value) < 2**63 and value == int(value)) else _NO_FIT
    if kind is bool:
        return bool(value) if isinstance(value, int) else _NO_FIT
    if kind is Array:
        return _array(value)
    if kind is None or kind is NoneType:
        return None if value is None else _NO_FIT
    origin, options = get_origin(kind), get_args(kind)
    if origin is Literal:
        fits = isinstance(value, str | int | float | None) and value in options
        return options[options.index(value)] if fits else _NO_FIT
    if origin is UnionType or origin is Union:
        return next((fit for option in options if (fit := _fit(option, value)) is not _NO_FIT), _NO_FIT)
    if origin is tuple:
        if not isinstance(value, list | tuple):
            return _NO_FIT
        kinds = options[:1] * len(value) if options[-1] is ... else options
        items = tuple(_fit(option, item) for option, item in zip(kinds, value, strict=False))
        return items if len(kinds) == len(value) and all(item is not _NO_FIT for item in items) else _NO_FIT
    return value if isinstance(value, kind) else _NO_FIT


def _array(value: Any) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:
        return _NO_FIT
    return array.astype(np.float64) if array.dtype.kind in "fiub" and not np.isnan(array).any() else _NO_FIT
