"""What the sweeps share: their criterion, their options, and a file of results that a later run continues."""

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from weightport.ir.weights import Array

LIMIT = 1e-4
Result = dict[str, Any]


def compared(expected: Sequence[Array], found: Sequence[Array]) -> Result:
    """The largest relative error of any output, and how much the outputs differ between two inputs."""
    error = float(np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in zip(expected, found, strict=True)]))
    spread = float(min(np.abs(a[0] - a[1]).max() / np.abs(a).max() for a in expected))
    return {"passed": error <= LIMIT and spread > 100 * LIMIT, "error": error, "spread": spread}


def sweep_parser(description: str, results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, default=Path(results))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no model after this long")
    return parser


def sweep(wanted: Sequence[str], measure: Callable[[str], Result], given: argparse.Namespace, **tags: str) -> NoReturn:
    """Measure the models that have no row with these `tags` yet, and exit with 0 if all have passed."""
    deadline = time.monotonic() + given.seconds
    lines = given.results.read_text().splitlines() if given.results.exists() else []
    rows = {row["name"]: row for row in map(json.loads, lines) if tags.items() <= row.items()}
    for name in wanted:
        if name not in rows and time.monotonic() < deadline:
            try:
                result = measure(name)
            except Exception as error:  # one model's failure is a result, and must not end the sweep
                result = {"passed": False, "failure": f"{type(error).__name__}: {error}"[:600]}
            rows[name] = {**tags, "name": name, **result}
            with given.results.open("a") as file:
                print(json.dumps(rows[name]), file=file)
            print(name, result, flush=True)
            gc.collect()
            if not gc.isenabled():
                gc.freeze()  # what is left is the frameworks' own, and slow to walk through again
    done = [rows[name] for name in wanted if name in rows]
    errors = [row["error"] for row in done if row["passed"]]
    print(f"{len(errors)} passed, {len(done) - len(errors)} failed, {len(wanted) - len(done)} to do")
    if errors:
        print(f"Errors of those that passed: median {statistics.median(errors):.1e}, largest {max(errors):.1e}")
    raise SystemExit(len(errors) != len(wanted))
