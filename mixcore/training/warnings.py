"""Reasons not to take a job's score at face value."""

import math

from mixcore.runtime.text import count
from mixcore.schemas.dataset import Split
from mixcore.schemas.evaluation import SplitReport
from mixcore.training.lineage import HELD_OUT

FEW_SAMPLES = 100
NAMED_CLASSES, NAME_LENGTH = 5, 60


def score_warnings(reports: dict[Split, SplitReport]) -> list[str]:
    return [it for split, report in reports.items() for it in warnings_of(split, report)]


def warnings_of(split: Split, report: SplitReport) -> list[str]:
    what, found = HELD_OUT[split], []
    present = [it for it in report.classes if it.samples]
    # Only where a sample has one label does a class have no average precision.
    if present and all(it.average_precision is None for it in present):
        commonest = max(present, key=lambda it: it.samples)
        if round(sum((it.recall or 0) * it.samples for it in present)) <= commonest.samples:
            found.append(
                f"The {what} accuracy is no better than always answering {_quoted(commonest.label)}"
                f", which scores {commonest.samples / report.samples:.1%}."
            )
    if never := [_quoted(it.label) for it in present if it.precision is None]:
        rest = f" and {len(never) - NAMED_CLASSES:,} more" if len(never) > NAMED_CLASSES else ""
        found.append(
            f"On the {what} samples, the model never predicts "
            f"{', '.join(never[:NAMED_CLASSES])}{rest}."
        )
    if report.samples < FEW_SAMPLES:
        found.append(
            f"The {what} score rests on {count(report.samples, 'sample')}, so by "
            f"chance alone it can be up to {98 / math.sqrt(report.samples):.0f} points off."
        )
    return found


def _quoted(label: str) -> str:
    return repr(label[:NAME_LENGTH])
