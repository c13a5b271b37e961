"""run_once.py MODEL.keras: load a model and run it once, which is the least that a check has to do."""

import sys

import keras
import numpy as np

model = keras.saving.load_model(sys.argv[1])
model(np.random.default_rng(0).random((1, *model.input_shape[1:]), np.float32))
