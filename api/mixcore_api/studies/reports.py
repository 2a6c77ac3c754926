"""A study's report as a spreadsheet, a page and a figure."""

import csv
import io
import json
import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

from mixcore.runtime.text import count, csv_cell
from mixcore.schemas.measures import title
from mixcore.schemas.study import Study, StudyReport
from mixcore_api.studies import wording

if TYPE_CHECKING:
    from jinja2 import Environment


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


def table(report: StudyReport) -> str:
    rows = []
    for index, arm in enumerate(report.arms):
        low, high = arm.interval or (None, None)
        row: dict[str, object] = {"arm": arm.label, "settings": json.dumps(arm.settings)}
        row |= {"verdict": arm.verdict, "score": report.score, "mean": arm.mean, "delta": arm.delta}
        row |= {"low": low, "high": high, "pairs": arm.pairs, "failed": arm.failed}
        row |= {"advice": arm.advice, "jobs": " ".join(arm.jobs)}
        row["control"] = None if arm.control is None else report.arms[arm.control].label
        row["baseline_delta"] = arm.baseline_delta
        row["warnings"] = " ".join(dict.fromkeys(it for run in arm.runs for it in run.warnings))
        if (winner := report.winner) and winner.arm == index:
            low, high = winner.test_interval or (None, None)
            row |= {"test": winner.test, "test_delta": winner.test_delta}
            row |= {"test_low": low, "test_high": high}
        for name, measure in arm.measures.items():
            row |= {name: measure.mean, f"{name}_delta": measure.delta}
        rows.append({name: _cell(value) for name, value in row.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def page(report: StudyReport) -> str:
    measures = list(dict.fromkeys(name for arm in report.arms for name in arm.measures))
    template = _templates().get_template("report.html")
    return template.render(study=report, measures=measures, charts=_charts(report))


def forest(report: StudyReport) -> str:
    return _templates().get_template("forest.svg").render(study=report)


def _forest_axis(study: Study, start: float, end: float) -> Axis:
    values = [study.spec["margin"], -study.spec["margin"]]
    for arm in study.arms:
        values += arm.interval or [arm.delta or 0]
    if study.winner:
        values += study.winner.test_interval or []
    return Axis.around(values, start, end)


def _charts(report: StudyReport) -> list[Chart]:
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


def _cell(value: object) -> object:
    if isinstance(value, str):
        return csv_cell(value)
    return round(value, 6) if isinstance(value, float) else value


def _lines(text: str, width: int, most: int = 2) -> list[str]:
    return textwrap.wrap(text, width, max_lines=most, placeholder="…")


def _printable(value: object) -> object:
    """A value for a template, less control characters, which XML cannot hold even escaped."""
    if type(value) is str:
        return "".join(it if it.isprintable() or it == "\n" else " " for it in value)
    return round(value, 2) if isinstance(value, float) else value


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("mixcore_api.studies"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"forest_axis": _forest_axis}
    templates.filters |= {
        "points": wording.points,
        "span": wording.span,
        "measure": title,
        "sentence": wording.sentence,
        "counted": count,
        "lines": _lines,
        "json": lambda value: json.dumps(value, ensure_ascii=False),
    }
    return templates
