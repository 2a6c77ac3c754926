"""A study's report as a spreadsheet, a page and a figure."""

import csv
import io
import json
import textwrap
from functools import cache
from typing import TYPE_CHECKING

from mixcore.runtime.text import count, csv_cell
from mixcore.schemas.measures import title
from mixcore.schemas.study import StudyReport
from mixcore_api.studies import plots, wording

if TYPE_CHECKING:
    from jinja2 import Environment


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
    return template.render(study=report, measures=measures, charts=plots.charts(report))


def forest(report: StudyReport) -> str:
    return _templates().get_template("forest.svg").render(study=report)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return csv_cell(value)
    return round(value, 6) if isinstance(value, float) else value


def _lines(text: str, width: int, most: int = 2) -> list[str]:
    return textwrap.wrap(text, width, max_lines=most, placeholder="…")


def _printable(value: object) -> object:
    """XML cannot hold control characters, even escaped."""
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
    templates.globals |= {"forest_axis": plots.forest_axis}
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
