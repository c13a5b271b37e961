"""Weights under which a comparison of two models can fail. Shapes are given without the batch axis."""

from weightport.sources.calibration import calibrate_keras, calibrate_torch, sample

__all__ = ["calibrate_keras", "calibrate_torch", "sample"]
