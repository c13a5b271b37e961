"""The benchmark's tables."""

import json
import statistics
import sys

from tools.benchmark.measure import print_table, ratio, side_by_side, spread
from tools.benchmark.setups import SCRIPTS, WEIGHTPORT, peer_python, run, source_arguments, source_files

QUICK, VERIFIED = "weightport --no-verify", "weightport, verified"
_HEADER = ["Route", "Seconds", "Peak MB"]


def _report(title, results, baselines=()):
    rows = []
    for name, samples in results.items():
        if samples.failure:
            rows.append([name, samples.failure, "", *[""] * len(baselines)])
            continue
        others = [results[baseline] for baseline in baselines]
        ratios = [
            "" if other.failure or other is samples else ratio(samples.seconds, other.seconds) for other in others
        ]
        rows.append([name, spread(samples.seconds), spread(samples.megabytes, 0), *ratios])
    print_table(title, [*_HEADER, *(f"Time ÷ {baseline}" for baseline in baselines)], rows)


def _script(name, *arguments, python=sys.executable):
    return [python, SCRIPTS / f"{name}.py", *arguments]


def _convert(source, to, out, *options):
    return [*WEIGHTPORT, "convert", *source, "--to", to, "-o", out, "--force", *options]


def to_torch(subjects, work, peers, limits):
    for subject in (subject for subject in subjects if subject.has("keras")):
        source, out = source_arguments(subject, "keras", work), work / "out"
        file = source[0]
        library = (
            "import sys, weightport; weightport.convert(sys.argv[1], 'torch', sys.argv[2], verify=False, force=True)"
        )
        commands = {
            QUICK: _convert(source, "torch", out, "--no-verify"),
            "weightport.convert(verify=False)": [sys.executable, "-c", library, file, out],
            VERIFIED: _convert(source, "torch", out),
            "floor: h5py to safetensors": _script(
                "floor", file.with_name("model.weights.h5"), work / "out.safetensors"
            ),
            "load in Keras and run once": _script("run_once", file),
            "script that loads Keras": _script("by_hand", file, work / "out.safetensors"),
        }
        if peers and not subject.heavy:
            commands["tf2onnx + onnx2torch"] = _script(
                "via_onnx", file, work / "out.pt", python=peer_python("onnx", peers)
            )
        _report(f"{subject.name}, Keras to PyTorch", side_by_side(commands, limits), (QUICK, VERIFIED))


def to_keras(subjects, work, peers, limits):
    for subject in (subject for subject in subjects if subject.has("torch")):
        source, out = source_arguments(subject, "torch", work), work / "out"
        pickled = source_arguments(subject, "torch", work, "model.pth")
        commands = {
            QUICK: _convert(source, "keras", out, "--no-verify"),
            f"{QUICK}, from .pth": _convert(pickled, "keras", out, "--no-verify"),
            VERIFIED: _convert(source, "keras", out),
            "load the result in Keras and run once": _script("run_once", out / "model.keras"),
        }
        if peers:
            folder, python = source_files(subject, "torch", work), peer_python("nobuco", peers)
            commands["nobuco, validation off"] = _script("via_nobuco", folder, work / "out.h5", python=python)
        _report(f"{subject.name}, PyTorch to Keras", side_by_side(commands, limits), (QUICK, VERIFIED))


def commands(subjects, work, peers, limits):
    images = work / "images"
    if not images.exists():
        run(*_script("make_images", images))
    timed = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "import keras": [sys.executable, "-c", "import keras"],
        "import torch": [sys.executable, "-c", "import torch"],
        "import weightport": [sys.executable, "-c", "import weightport"],
        "--help": [*WEIGHTPORT, "--help"],
    }
    for subject in subjects:
        source = source_arguments(subject, "torch" if subject.has("torch") else "keras", work)
        named = source[:3]  # a zoo network needs no weights to be looked at
        timed[f"summary {subject.name}"] = [*WEIGHTPORT, "summary", *named]
        timed[f"plot {subject.name}"] = [*WEIGHTPORT, "plot", *named, "-o", work / "out.svg"]
        if subject.in_zoo:
            timed[f"predict {subject.name}"] = [*WEIGHTPORT, "predict", *source, images / "0" / "0.jpg"]
            timed[f"eval {subject.name}, 64 images"] = [*WEIGHTPORT, "eval", *source, images]
    _report("Other commands", side_by_side(timed, limits))


def _latency(framework, subjects, work, limits):
    rows, gains = [], {}
    for subject in (subject for subject in subjects if getattr(subject, framework)):
        source = source_arguments(subject, framework, work)
        for out, options in (("emitted", []), ("optimized", ["--optimize"])):
            run(*_convert(source, framework, work / out, "--no-verify", *options))
        folders = source_files(subject, framework, work), work / "emitted", work / "optimized"
        run(*_script("latency", framework, *folders, limits.runs, work / "out.json"))
        for task, times in json.loads((work / "out.json").read_text()).items():
            row = [subject.name, task, spread(times["stock"], 1)]
            for name in ("emitted", "optimized"):
                row += [spread(times[name], 1), ratio(times["stock"], times[name])] if name in times else ["", ""]
                if name in times:
                    gain = statistics.median(a / b for a, b in zip(times["stock"], times[name], strict=True))
                    gains.setdefault(task, {}).setdefault(name, []).append(gain)
            rows.append(row)
    for task, found in gains.items():
        means = [f"{statistics.geometric_mean(found[n]):.2f}" if n in found else "" for n in ("emitted", "optimized")]
        rows.append(["geometric mean", task, "", "", means[0], "", means[1]])
    header = ["Model", "Task", "Stock, ms", "Emitted, ms", "Speed-up", "--optimize, ms", "Speed-up"]
    print_table(f"Latency in {framework}, against the stock class", header, rows)


def torch_latency(subjects, work, peers, limits):
    _latency("torch", subjects, work, limits)


def keras_latency(subjects, work, peers, limits):
    _latency("keras", subjects, work, limits)


SECTIONS = {
    "to-torch": to_torch,
    "to-keras": to_keras,
    "commands": commands,
    "torch-latency": torch_latency,
    "keras-latency": keras_latency,
}
