"""A study's result, as a table and in words."""

import shlex
from pathlib import Path

from mixcore.cli.arguments.flags import as_flags
from mixcore.cli.display.output import say, say_table
from mixcore.runtime.text import count
from mixcore.schemas.measures import scores, title
from mixcore.schemas.study import CONFIDENCE, Arm, Study

STUDY_WARNINGS = 5
"""The most warnings that are printed, the commonest first."""


def say_study(study: Study, report: Path | None = None) -> None:
    score = title(study.score or "score")
    header = ["ARM", score.upper(), "CHANGE", f"{CONFIDENCE:.0%} INTERVAL", "VERDICT"]
    rows = [_row(study, arm) for arm in study.arms]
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


def _row(study: Study, arm: Arm) -> list[str]:
    return [
        arm.label,
        "" if arm.mean is None else scores()[study.score or ""].spell(arm.mean),
        "" if arm.delta is None or arm.verdict == "baseline" else f"{100 * arm.delta:+.1f}",
        " to ".join(f"{100 * end:+.1f}" for end in arm.interval or ()),
        arm.verdict.replace("_", " "),
    ]
