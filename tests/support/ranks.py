"""Training on real ranks, with no service."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mixcore.data.store import Store
from mixcore.spec import JobSpec
from mixcore.storage import ARTIFACTS, MODEL_FILE
from mixcore.tasks.image import ImageClassification
from mixcore.tasks.task import Position
from mixcore.training.learner import Learner
from mixcore.training.ranks import Ranks
from mixcore.training.run import train

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "torch._dynamo"])


def on_ranks(devices, function, *arguments, backend=None, **options):
    """What `function(ranks, *arguments)` returns or raises on each rank.

    `devices` names each rank's device, or is a number of CPU ranks.
    """
    devices = ["cpu"] * devices if isinstance(devices, int) else devices
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(len(devices), CONTEXT, max_tasks_per_child=1) as pool,
    ):
        place = Path(folder, "meeting"), devices, backend
        futures = [
            pool.submit(_join, *place, rank, function, arguments, options)
            for rank in range(len(devices))
        ]
        return [future.exception() or future.result() for future in futures]


def _join(meeting, devices, backend, rank, function, arguments, options):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    device = torch.device(devices[rank])
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ranks = Ranks.join(meeting, device, rank, len(devices), backend)
    return function(ranks, *arguments, **options)


@dataclass
class Run:
    result: dict | None
    reports: list
    folder: Path

    def rows(self, kind):
        """Without their timings."""
        rows = [report.row for report in self.reports if report.kind == kind]
        return [{k: v for k, v in row.items() if k != "samples_per_second"} for row in rows]

    @property
    def spec(self):
        return self.reports[0].spec

    @property
    def model(self):
        return self.folder / ARTIFACTS / MODEL_FILE

    @property
    def checkpoints(self):
        files = [report.file for report in self.reports if report.kind == "checkpointed"]
        return [self.folder / file for file in reversed(files)]


def run(ranks, store, spec, stop_after=None, **options):
    """Train. The last rank alone asks to stop, once it has been asked `stop_after` times."""
    reports, asked = [], 0
    folder = Path(tempfile.mkdtemp(dir=store.parent))

    def should_stop():
        nonlocal asked
        asked += 1
        return asked == stop_after and ranks.rank == ranks.size - 1

    result = train(
        JobSpec(dataset="test", **spec),
        store,
        folder,
        ranks,
        report=reports.append,
        should_stop=should_stop,
        **options,
    )
    return Run(result, reports, folder)


def run_here(store, **spec):
    return run(Ranks(torch.device("cpu")), store, spec)


def task_of(ranks, store, spec):
    return ImageClassification(JobSpec(dataset="test", **spec), Store(store), ranks, None)


def first_batch(ranks, store, spec):
    """The same rows on every rank, so that only the rank can make them differ."""
    task = task_of(ranks, store, spec)
    rows = task.rows["train"][:8]
    return [part.numpy() for part in task.batch(rows, Position(0, 1, 0), rows)]


def first_gradients(ranks, store, spec):
    """Those that the optimiser is given at the first step of a whole run."""
    seen = []

    def record(optimizer, *_):
        seen.append([p.grad.flatten() for g in optimizer.param_groups for p in g["params"]])

    with register_optimizer_step_pre_hook(record):
        run(ranks, store, spec)
    return torch.cat(seen[0]).cpu().numpy()


def score_a_constant_guess(ranks, store):
    learner = Learner(task_of(ranks, store, {}), ranks)
    with torch.no_grad():
        learner.model.get_classifier().weight.zero_()
        learner.model.get_classifier().bias.copy_(torch.tensor([1.0, 0.0]))
    return learner.evaluate("val").measures


def run_with_nan_on_the_last_rank(ranks, store, spec):
    honest = ImageClassification.batch

    def poisoned(self, rows, at, upcoming):
        x, target = honest(self, rows, at, upcoming)
        return (x * torch.nan if at.step == 2 and ranks.rank == ranks.size - 1 else x), target

    ImageClassification.batch = poisoned  # This process ends with the call.
    return run(ranks, store, spec)


def same_weights(first, second):
    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
