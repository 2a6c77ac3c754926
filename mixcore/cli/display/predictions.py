"""Predictions as the lines of a CSV file."""

from mixcore.schemas.predictions import Prediction

BOX_COLUMNS = ["file", "label", "confidence", "left", "top", "right", "bottom", "error"]


def box_lines(row: Prediction, min_score: float) -> list[list[str]]:
    """A line for each box. A file with none still has one, so that no file is lost."""
    lines = [
        [row.file, it.label, f"{it.score:.6f}", *(f"{at:.2f}" for at in it.box), ""]
        for it in row.sure_boxes(min_score)
    ]
    return lines or [[row.file, *[""] * (len(BOX_COLUMNS) - 2), row.error or ""]]


def label_columns(example: Prediction, ranked: bool) -> list[str]:
    labels = ["labels"] if example.labels is not None else []
    if ranked:
        ranks = range(1, len(example.scores) + 1)
        scores = [f"{column}_{rank}" for rank in ranks for column in ("class", "score")]
    else:
        scores = [f"score:{label}" for label in example.scores]
    return ["file", "label", *labels, "confidence", "error", *scores]


def label_lines(row: Prediction, example: Prediction, ranked: bool) -> list[list[str]]:
    labels = [";".join(row.labels or ())] if example.labels is not None else []
    if not row.scores:
        scores = [""] * len(example.scores) * (2 if ranked else 1)
    elif ranked:
        scores = [cell for label, score in row.scores.items() for cell in (label, f"{score:.6f}")]
    else:
        scores = [f"{row.scores[label]:.6f}" for label in example.scores]
    confidence = f"{max(row.scores.values()):.6f}" if row.scores else ""
    return [[row.file, row.label or "", *labels, confidence, row.error or "", *scores]]


def field_lines(row: Prediction, fields: list[str]) -> list[list[str]]:
    """For a task that has no classes, and answers in `fields` of its own."""
    answers = (getattr(row, name, "") for name in fields)
    return [[row.file, *map(str, answers), row.error or ""]]
