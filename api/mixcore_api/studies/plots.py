"""Where things go in a report's figures. The templates draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from mixcore.schemas.study import Study, StudyReport


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float
    """The places of the first and the last tick."""

    @classmethod
    def around(
        cls, values: Iterable[float], start: float, end: float, finest: float = 1e-4
    ) -> Self:
        low, *_, high = sorted([*values] * 2)
        rough = max((high - low) / 5, finest)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([round(index * step, 10) for index in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    measure: str
    x: Axis
    y: Axis
    lines: dict[int, list[tuple[float, float]]]
    """Points by arm."""


def forest_axis(study: Study, start: float, end: float) -> Axis:
    values = [study.spec["margin"], -study.spec["margin"]]
    for arm in study.arms:
        values += arm.interval or [arm.delta or 0]
    if study.winner:
        values += study.winner.test_interval or []
    return Axis.around(values, start, end)


def charts(report: StudyReport) -> list[Chart]:
    found = []
    for name in dict.fromkeys(name for arm in report.details for name in arm.curves):
        curves = {i: arm.curves[name] for i, arm in enumerate(report.details) if name in arm.curves}
        x = Axis.around([0, *map(len, curves.values())], 44, 408, finest=1)
        y = Axis.around((value for curve in curves.values() for value in curve), 196, 10)
        lines = {
            arm: [(x(epoch), y(value)) for epoch, value in enumerate(curve, 1)]
            for arm, curve in curves.items()
        }
        found.append(Chart(name, x, y, lines))
    return found
