"""A job to disturb, and the proof that it came to no harm."""

from dataclasses import dataclass
from pathlib import Path

from support.cluster import until
from support.images import write_classes
from support.ranks import same_weights

INTERVAL = 70
SPEC = {
    "dataset": "bands",
    "epochs": 24,
    "batch_size": 12,
    "threads": 1,
    "width": 0.5,
    "checkpoint_every_steps": INTERVAL,
    "label_noise": 0.3,
    "dropout": 0.1,
    "ema": 0.9,
    # The last epoch is then the one kept, so the weights depend on every step.
    "val_fraction": 0,
}


def lasting(devices):
    """A job that outlasts several reports of its progress. A lone rank's steps are the quickest."""
    return SPEC | {"devices": devices, "epochs": 32 if devices > 1 else 120}


def write_bands(data):
    write_classes(data / "bands", {f"{s}/{c}": 100 for s in ("train", "test") for c in "abc"})


@dataclass
class Outcome:
    result: dict
    rows: list
    model: Path

    @classmethod
    def of(cls, client, id, folder):
        job = client.wait(id)
        assert job.state == "succeeded", job
        metrics = client.metrics(id)
        rows = [row | {"samples_per_second": None} for row in metrics.epochs + metrics.steps]
        client.download(id, folder / id)
        return cls(job.result, rows, folder / id)

    def assert_same(self, other):
        assert self.rows == other.rows
        assert self.result == other.result
        assert same_weights(self.model, other.model)


def between_checkpoints(client, id, after=INTERVAL):
    """The job's step, once it is past `after` and well clear of its last checkpoint."""

    def step():
        job = client.job(id)
        assert job.state in ("queued", "running"), job
        at = job.progress.step if job.progress else 0
        return at > after and at % INTERVAL > 15 and at

    return until(step, "a step between checkpoints")
