"""Runs contenders in turn, so that a machine's changing speed falls on all of them alike."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Sample = dict[str, float]
"""What one run measured. The first value is the one that the ratio compares."""
Contender = Callable[[], Sample]


@dataclass(frozen=True)
class Inputs:
    paths: dict[str, Path]
    scratch: Path
    stand_in: Callable[[str, Path], Path] | None = None
    """Makes up the images of an option that was not given."""

    def __getitem__(self, name: str) -> Path:
        if name not in self.paths and self.stand_in and name in ("cifar", "flowers"):
            print(f"Without --{name}, these figures are for made-up images.\n", flush=True)
            self.paths[name] = self.stand_in(name, self.scratch / f"made-up-{name}")
        if name not in self.paths:
            sys.exit(f"This row needs --{name}.")
        return self.paths[name]


@dataclass(frozen=True)
class Comparison:
    title: str
    contenders: Mapping[str, Contender]
    """Ratios are to the first."""
    repeats: int = 3


def measure(comparison: Comparison, repeats: int) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in comparison.contenders}
    for repeat in range(repeats):
        for name in list(samples)[:: -1 if repeat % 2 else 1]:
            samples[name].append(comparison.contenders[name]())
            print(f"{name}: {samples[name][-1]}", file=sys.stderr, flush=True)
    return samples


def table(title: str, samples: dict[str, list[Sample]]) -> str:
    """Medians with their ranges, and each median's ratio to the first contender's."""
    first = next(iter(samples.values()))
    columns = list(first[0])
    base = statistics.median(sample[columns[0]] for sample in first)
    lines = [["", *columns, "ratio"], ["---"] * (len(columns) + 2)]
    for name, runs in samples.items():
        cells = [_cell([run[column] for run in runs if column in run]) for column in columns]
        ratio = statistics.median(run[columns[0]] for run in runs) / base
        lines.append([name, *cells, f"{ratio:.2f}"])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"**{title}** (runs: {len(first)})\n\n{body}\n"


def _cell(values: list[float]) -> str:
    def short(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"

    spread = f" ({short(min(values))} to {short(max(values))})" if len(values) > 1 else ""
    return short(statistics.median(values)) + spread if values else ""


def timed(call: Callable[[], object], calls: int) -> Contender:
    """The mean time of `calls` calls, after a few that are not counted."""

    def contender() -> Sample:
        for _ in range(3):
            call()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return {"ms": (time.perf_counter() - began) / calls * 1000}

    return contender
