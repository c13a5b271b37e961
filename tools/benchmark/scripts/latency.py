"""latency.py FRAMEWORK SOURCE EMITTED OPTIMIZED ROUNDS OUT: milliseconds per call of the three models, in turn."""

import json
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

framework, source, rounds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[5])
emitted, optimized = (runpy.run_path(str(Path(folder, "model.py")))["load"]() for folder in sys.argv[3:5])

if framework == "torch":
    import torch
    from torch_source import load

    stock, shape = load(source)

    def inference(model, x):
        return torch.inference_mode()(partial(model, torch.from_numpy(x)))

    def training(model, x):
        optimizer = torch.optim.SGD(model.train().parameters(), 1e-6)

        def step():
            optimizer.zero_grad()
            model(torch.from_numpy(x)).square().mean().backward()
            optimizer.step()

        return step
else:
    import keras

    stock = keras.saving.load_model(source / "model.keras")
    shape = stock.input_shape[1:]

    def inference(model, x):
        return partial(model.predict_on_batch, x)

    def training(model, x):
        model.compile(keras.optimizers.SGD(1e-6), "mse")
        return partial(model.train_on_batch, x, np.zeros((len(x), *model.output_shape[1:]), np.float32))


def milliseconds(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e3


def compare(task, size, models):
    x = np.random.default_rng(0).standard_normal((size, *shape), np.float32)
    calls = {name: task(model, x) for name, model in models.items()}
    for call in calls.values():
        call()  # tracing, and the kernels' own set-up
    count = max(1, round(300 / min(milliseconds(call, 1) for call in calls.values())))
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(milliseconds(call, count))
    return times


trainable = {"stock": stock, "emitted": emitted}
results = {f"batch {size}": compare(inference, size, trainable | {"optimized": optimized}) for size in (1, 8)}
results["training step, batch 4"] = compare(training, 4, trainable)
Path(sys.argv[6]).write_text(json.dumps(results))
