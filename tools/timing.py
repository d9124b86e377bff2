"""How the benchmarks take a time or a peak of memory, and the table in which they print it.

    heading("Convolution, 8 × 512²")
    ours, plain = seconds(fast, slow)
    compare("float32", 1e3 * ours, "ms", "plain eager", 1e3 * plain, at_least=4)
    figure("masks that agree", 99.7, "%", at_least=99.5)

It imports torch only to measure torch's memory, so that a benchmark that starts processes can stay small.
"""

import argparse
import itertools
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# The rows that missed their target in this process, from which bench.py takes its exit status.
missed: list[str] = []


class Usage(NamedTuple):
    """What a process took from start to exit. `megabytes` is its peak resident set."""

    seconds: float
    cpu_seconds: float
    megabytes: float


def chosen_parts(description: str | None, *parts: Callable[[], None]) -> list[Callable[[], None]]:
    """Those of a benchmark's parts that the command line names; all, if it names none."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    return [by_name[name] for name in parser.parse_args().only]


def elapsed(run: Callable[[], object]) -> float:
    """Seconds on the clock for one call, with the GPU work that it queued."""
    _wait_for_gpu()
    began = time.perf_counter()
    run()
    _wait_for_gpu()
    return time.perf_counter() - began


def seconds(*runs: Callable[[], object], least: float = 0.5, rounds: int = 3, warm_up: int = 1) -> list[float]:
    """The median time of each, over at least `rounds` calls and `least` seconds in all.

    They take turns, so that a change in the machine's speed falls on all alike.
    """
    for run in runs * warm_up:
        run()
    times: list[list[float]] = []
    deadline = time.perf_counter() + least
    while len(times) < rounds or time.perf_counter() < deadline:
        times.append([elapsed(run) for run in runs])
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(run: Callable[[], object], device: str = "cpu") -> float:
    """The most that torch's allocator holds during a call, beyond what it held before. Results count."""
    import torch

    if torch.device(device).type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events)) / 2**20


def app(package: str) -> list[str]:
    """An app's command line, run by this interpreter."""
    return [sys.executable, "-c", f"from {package}.cli import main; main()"]


def start(*command: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)


def run_process(*command: Any) -> Usage:
    """Linux starts a child's peak at its parent's, so `megabytes` holds only while this process is the smaller."""
    began, process = time.perf_counter(), start(*command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{process.args!r} failed")
    return Usage(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def heading(title: str) -> None:
    print(f"\n{title}\n\n| Case | Ours | Peer | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|---|", flush=True)


def compare(name: str, ours: float, unit: str, peer: str, theirs: float, *, at_least: float | None = None) -> float:
    """Print a row, and give how many times better ours is. More is better in a unit that ends in `/s`, else less."""
    ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    target = "" if at_least is None else _verdict(name, f"{at_least:g}×", ratio >= at_least)
    _row(name, f"{_rounded(ours)} {unit}", peer, f"{_rounded(theirs)} {unit}", f"{_rounded(ratio)}×", target)
    return ratio


def figure(name: str, value: float, unit: str, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """Print a row that has no peer."""
    unit, target = unit if unit in ("%", "×", "") else f" {unit}", ""
    if at_least is not None:
        target = _verdict(name, f"at least {at_least:g}{unit}", value >= at_least)
    if at_most is not None:
        target = _verdict(name, f"at most {at_most:g}{unit}", value <= at_most)
    _row(name, _rounded(value) + unit, "", "", "", target)


def _verdict(name: str, target: str, is_met: bool) -> str:
    if not is_met:
        missed.append(name)
    return target if is_met else f"{target} MISSED"


def _rounded(value: float) -> str:
    """Three significant digits or all the whole ones, and never an exponent."""
    is_measure = not isinstance(value, int) and value and math.isfinite(value)
    decimals = 2 - math.floor(math.log10(abs(value))) if is_measure else 0
    return f"{value:,.{max(0, decimals)}f}"


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _wait_for_gpu() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
