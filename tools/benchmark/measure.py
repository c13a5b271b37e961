"""The time and memory of whole processes, taken side by side. Linux only, as it reads /proc."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# Without cached bytecode, every run would pay for compiling the frameworks.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
ENVIRONMENT["TF_CPP_MIN_LOG_LEVEL"] = "3"


@dataclass(frozen=True)
class Limits:
    runs: int
    seconds: float
    megabytes: float


@dataclass
class Samples:
    """`failure` says why a command has no figures."""

    seconds: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    failure: str | None = None


def _resident(pid):
    """The megabytes that a process and its descendants hold now."""
    pages, pending = 0, [pid]
    while pending:
        folder = Path(f"/proc/{pending.pop()}")
        with suppress(OSError):  # it has just ended
            pages += int((folder / "statm").read_text().split()[1])
            pending += [child for file in folder.glob("task/*/children") for child in file.read_text().split()]
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _run(command, limits, samples):
    with tempfile.TemporaryFile("w+") as log:
        start, peak, done = time.perf_counter(), 0.0, threading.Event()
        process = subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log, start_new_session=True)

        def stop():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def watch():
            nonlocal peak
            while not done.wait(0.1):
                peak, passed = max(peak, _resident(process.pid)), time.perf_counter() - start
                if peak > limits.megabytes or passed > limits.seconds:
                    samples.failure = f"stopped after {passed:.0f} s, at {peak:,.0f} MB"
                    stop()

        threading.Thread(target=watch, daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        finally:
            done.set()
            stop()
        if process.returncode:
            log.seek(0)
            last = (log.read().strip().splitlines() or [""])[-1]
            samples.failure = samples.failure or f"failed with status {process.returncode}: {last[:150]}"
            return
    samples.seconds.append(seconds)
    # The kernel's figure is exact for one process; the sampled one adds up a command's workers.
    samples.megabytes.append(max(peak, usage.ru_maxrss * 1024 / 1e6))


def side_by_side(commands, limits):
    """Run the commands in turn, round after round, so that a slow spell of the machine meets them all.

    The first round warms the file and bytecode caches and is not counted.
    """
    results = {name: Samples() for name in commands}
    for round_ in range(limits.runs + 1):
        for name, command in commands.items():
            if results[name].failure is None:
                print(f"  {f'run {round_}' if round_ else 'warm-up'}: {name}", file=sys.stderr, flush=True)
                _run(list(map(str, command)), limits, results[name])
                if not round_:
                    results[name] = Samples(failure=results[name].failure)
    return results


def spread(values, digits=2):
    """The median, then the smallest and the largest."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"


def ratio(slower, faster):
    """How many times faster, as the spread over pairs from the same round."""
    return spread([a / b for a, b in zip(slower, faster, strict=True)])


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
