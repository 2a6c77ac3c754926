"""Reasons not to take a score over classes at face value."""

import math

from mixcore.runtime.text import count
from mixcore.schemas.evaluation import SplitReport

FEW_SAMPLES = 100
NAMED_CLASSES, NAME_LENGTH = 5, 60


def class_warnings(what: str, report: SplitReport) -> list[str]:
    """`what` names the split."""
    found, present = [], [it for it in report.classes if it.samples]
    if never := [it.label for it in present if it.precision is None]:
        found.append(f"On the {what} samples, the model never predicts {listed(never)}.")
    if report.samples < FEW_SAMPLES:
        found.append(
            f"The {what} score rests on {count(report.samples, 'sample')}, so by "
            f"chance alone it can be up to {98 / math.sqrt(report.samples):.0f} points off."
        )
    return found


def listed(labels: list[str]) -> str:
    rest = f" and {len(labels) - NAMED_CLASSES:,} more" if len(labels) > NAMED_CLASSES else ""
    return ", ".join(map(quoted, labels[:NAMED_CLASSES])) + rest


def quoted(label: str) -> str:
    return repr(label[:NAME_LENGTH])
