"""The reports that a finished job leaves beside its model."""

from pathlib import Path

from mixcore.data.decode import decode
from mixcore.data.sheet import TILE, Tile, draw_sheet, to_bytes
from mixcore.data.source import Split
from mixcore.evaluation import Evaluation, Mistake
from mixcore.storage import EVALUATION_FILE, atomic_write
from mixcore.tasks.task import Scores

MISTAKES_FILE = "mistakes.png"


def write_evaluation(folder: Path, splits: dict[Split, Scores]) -> None:
    reports = {str(split): scores.report() for split, scores in splits.items()}
    with atomic_write(folder / EVALUATION_FILE) as file:
        file.write(Evaluation(splits=reports).model_dump_json().encode())
    if mistakes := next((report.mistakes for report in reports.values() if report.mistakes), None):
        with atomic_write(folder / MISTAKES_FILE) as file:
            file.write(to_bytes(draw_sheet([_tile(mistake) for mistake in mistakes]), "PNG"))


def _tile(mistake: Mistake) -> Tile:
    said = f"{mistake.confidence:.2f} {mistake.predicted}"
    return decode(mistake.jpeg(), TILE)[0], [said, f"is {mistake.label}", Path(mistake.file).name]
