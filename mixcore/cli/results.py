"""A finished job or study, in words."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixcore.cli.flags import as_flags
from mixcore.cli.output import count, say, say_table
from mixcore.study import CONFIDENCE, Arm, Study

SCORES = {"map": "mAP", "map50": "mAP at IoU 0.5", "accuracy": "accuracy"}
STUDY_WARNINGS = 5
"""So many are printed, the commonest first."""


def methods(spec: Mapping[str, Any]) -> str:
    method = spec.get("mix_method", "auto")
    return method if isinstance(method, str) else ",".join(method)


def say_study(study: Study, report: Path | None = None) -> None:
    score = SCORES.get(study.score or "", study.score or "score")
    header = ["ARM", score.upper(), "CHANGE", f"{CONFIDENCE:.0%} INTERVAL", "VERDICT"]
    rows = [_row(arm) for arm in study.arms]
    if study.has_controls:
        header.insert(2, "AGAINST")
        for row, arm in zip(rows, study.arms, strict=True):
            row.insert(2, "" if arm.control is None else study.arms[arm.control].label)
    say_table(header, rows)
    say(f"\n{study.summary}")
    for text in (*(f"{it.label}: {it.advice}" for it in study.arms if it.advice), *study.notes):
        say(f"- {text}")
    for warning in study.warnings[:STUDY_WARNINGS]:
        say(f"- Warning for {warning.runs}: {warning.text}")
    if more := study.warnings[STUDY_WARNINGS:]:
        say(f"- The report has {count(len(more), 'more warning')}.")
    if report:
        say(f"\nSaved the report as {report}.")
    if study.next_spec:
        command = shlex.join(["mixcore", "train", *as_flags(study.next_spec)])
        say(f"To train what it recommends:\n  {command}")


def _row(arm: Arm) -> list[str]:
    return [
        arm.label,
        "" if arm.mean is None else f"{arm.mean:.1%}",
        "" if arm.delta is None or arm.verdict == "baseline" else f"{100 * arm.delta:+.1f}",
        " to ".join(f"{100 * end:+.1f}" for end in arm.interval or ()),
        arm.verdict.replace("_", " "),
    ]
