import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mixcore.training.ranks import Ranks
from support.ranks import run


def test_tensorboard_shows_each_row_once_across_a_resume(store):
    cpu, spec = Ranks(torch.device("cpu")), {"epochs": 4, "batch_size": 16}
    spec["checkpoint_every_steps"] = 4
    first = run(cpu, store, spec, 11)
    # From an older checkpoint, so that some steps are taken twice.
    second = run(cpu, store, spec, checkpoints=first.checkpoints[1:])
    assert second.reports[0].step == 8
    board = EventAccumulator(str(second.model.parent)).Reload()
    assert [point.step for point in board.Scalars("step/train_loss")] == list(range(1, 21))
    losses = {row["epoch"]: row["val_loss"] for row in first.rows("epoch") + second.rows("epoch")}
    shown = [point.value for point in board.Scalars("epoch/val_loss")]
    assert shown == pytest.approx(list(losses.values()))
