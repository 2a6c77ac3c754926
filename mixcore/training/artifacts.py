"""What a finished job leaves: its model, and the reports on it."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from mixcore.data.decode import decode
from mixcore.data.thumbnails import TILE, Tile, draw_sheet, to_bytes
from mixcore.models.file import KEY
from mixcore.runtime import storage
from mixcore.schemas.dataset import Split
from mixcore.schemas.evaluation import Evaluation, Mistake, SampleScores
from mixcore.training import lineage
from mixcore.training.result import ScoredSplit
from mixcore.training.task import Task

MISTAKES_FILE = "mistakes.png"


def write_artifacts(
    folder: Path, task: Task[Any], weights: dict[str, Tensor], splits: dict[Split, ScoredSplit]
) -> None:
    folder.mkdir(exist_ok=True)
    packed = {name: tensor.contiguous() for name, tensor in weights.items()}
    storage.write_file(
        folder / storage.MODEL_FILE, save(packed, {KEY: task.card.model_dump_json()})
    )
    reports = {split: it.report for split, it in splits.items()}
    by_split = {str(split): it.sample_scores for split, it in splits.items()}
    sample_scores = SampleScores(score=task.score.name, classes=task.card.classes, splits=by_split)
    evaluation = Evaluation.model_validate({"splits": reports})
    held_out = {split: task.store.names(task.rows[split]) for split in splits}
    files = {
        storage.EVALUATION_FILE: evaluation.model_dump_json().encode(),
        storage.SAMPLE_SCORES_FILE: sample_scores.model_dump_json().encode(),
        storage.HELD_OUT_FILE: json.dumps(held_out).encode(),
        lineage.TRAINED_ON_FILE: lineage.to_file(task.inherited, task.store, task.rows["train"]),
    }
    if mistakes := next((report.mistakes for report in reports.values() if report.mistakes), None):
        files[MISTAKES_FILE] = to_bytes(draw_sheet([_tile(it) for it in mistakes]), "PNG")
    for name, content in files.items():
        storage.write_file(folder / name, content)


def _tile(mistake: Mistake) -> Tile:
    said = mistake.predicted
    if mistake.confidence is not None:
        said = f"{mistake.confidence:.2f} {said}"
    if mistake.missed is not None:
        said = f"{mistake.spurious} spurious, {mistake.missed} missed"
    return decode(mistake.jpeg(), TILE)[0], [said, f"is {mistake.label}", Path(mistake.file).name]
