"""Training on real ranks, with no service."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mixcore.data import caches
from mixcore.data.store import Store
from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE
from mixcore.schemas.job import JobSpec
from mixcore.tasks.classification.task import ClassificationTask
from mixcore.training import muon
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from mixcore.training.task import Position, Shard, open_task
from mixcore.training.train_step import TrainStep

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "torch._dynamo"])


def on_ranks(devices, function, *arguments, backend=None, apart=False, **options):
    """What `function(ranks, *arguments)` returns or raises on each rank.

    `devices` names each rank's device, or is a number of CPU ranks. Ranks that are `apart` act as
    if each had a machine of its own.
    """
    devices = ["cpu"] * devices if isinstance(devices, int) else devices
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(len(devices), CONTEXT, max_tasks_per_child=1) as pool,
    ):
        place = Path(folder, "meeting"), devices, backend, apart
        futures = [
            pool.submit(_join, *place, rank, function, arguments, options)
            for rank in range(len(devices))
        ]
        return [future.exception() or future.result() for future in futures]


def sharing_a_card(rank):
    """NCCL refuses two ranks on one GPU, unless it takes them for two hosts."""
    off = dict.fromkeys(("NCCL_MNNVL_ENABLE", "NCCL_NVLS_ENABLE"), "0")
    return off | {"NCCL_HOSTID": f"rank-{rank}", "NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}


def _join(meeting, devices, backend, apart, rank, function, arguments, options):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    device = torch.device(devices[rank])
    if backend == "nccl" and len(set(devices)) < len(devices):
        os.environ.update(sharing_a_card(rank))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ranks = Ranks.join(meeting, device, rank, len(devices), backend)
    ranks = replace(ranks, one_machine=False, local=None) if apart else ranks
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
        return next(report.spec for report in self.reports if report.kind == "started")

    @property
    def model(self):
        return self.folder / ARTIFACTS / MODEL_FILE

    @property
    def checkpoints(self):
        files = [report.file for report in self.reports if report.kind == "checkpointed"]
        return [self.folder / file for file in reversed(files)]


def run(ranks, store, spec, stop_after=None, slow_cache=False, **options):
    """Train. The last rank alone asks to stop, once it has been asked `stop_after` times."""
    reports, asked = [], 0
    folder = Path(tempfile.mkdtemp(dir=store.parent))
    if slow_cache:  # This process ends with the call.
        decode = caches.decode
        caches.decode = lambda *arguments: time.sleep(0.01) or decode(*arguments)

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
    return open_task(JobSpec(dataset="test", **spec), Store(store), ranks)


def first_batch(ranks, store, spec):
    """Both ranks get the same samples, so that only the draws can make them differ."""
    task = task_of(ranks, store, spec)
    shard = Shard(task.rows["train"][[0, 1] * 8], 8 * ranks.rank, 8 * ranks.rank + 8)
    return [part[:8].numpy() for part in task.batch(shard, Position(0, 1, 0))]


def gradients(ranks, store, spec):
    """Those that the optimiser is given, with a row for each step of a whole run."""
    seen = []

    def record(optimizer, *_):
        seen.append(
            torch.cat([p.grad.flatten() for g in optimizer.param_groups for p in g["params"]])
        )

    with register_optimizer_step_pre_hook(record):
        run(ranks, store, spec)
    return torch.stack(seen).cpu().numpy()


def take_step(train_step, step, samples):
    rows = np.random.default_rng(step).permutation(train_step.task.rows["train"])[:samples]
    mine = train_step.ranks.shard(np.arange(samples)).tolist()
    batch = train_step.task.batch(Shard(rows, mine[0], mine[-1] + 1), Position(step, 99, 0))
    return train_step.step(batch, len(mine), len(mine) / samples, step, 1)


def summed_gradients(ranks, store, spec):
    """For each of eight steps, read where a replayed step leaves them; and the graphs made."""
    torch.backends.cudnn.allow_tf32 = False
    train_step, seen = TrainStep(task_of(ranks, store, spec), ranks), []
    for step in range(8):
        take_step(train_step, step, 16)
        seen.append(torch.cat([view.flatten() for view in train_step._sync._views.values()]))
    return torch.stack(seen).cpu().numpy(), [len(it.graphs) for it in train_step.graphed]


def order_of_sending(ranks, store, spec):
    train_step, order = TrainStep(task_of(ranks, store, spec), ranks), []
    all_reduce = torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda *a, **k: order.append("sent") or all_reduce(*a, **k)
    next(train_step.model.parameters()).register_hook(lambda _: order.append("first layer"))
    take_step(train_step, 0, 64)
    return order


def orthogonalised(ranks, store, spec, always=False):
    """How many matrices this rank orthogonalises in a run, and the run."""
    counts, real = [], muon._polynomial
    muon._polynomial = lambda gram: counts.append(len(gram)) or real(gram)
    if always:
        muon._FLOP_PER_BYTE[ranks.device.type] = 0
    done = run(ranks, store, spec)
    return sum(counts), done


def meet_without_the_last_rank(ranks):
    if ranks.rank < ranks.size - 1:
        ranks.barrier()


def _train_for_ever(ranks, store, spec, folder):
    def dawdle():
        return time.sleep(3600 if any(folder.glob("checkpoint-*")) and ranks.rank else 0.05)

    train(JobSpec(dataset="test", **spec), store, folder, ranks, should_stop=lambda: bool(dawdle()))


def run_until_killed(devices, store, spec, folder, backend=None):
    """Kill the last rank while the others wait for it, and then them, as a worker does."""
    place = folder / "meeting", devices, backend, False
    work = _train_for_ever, (store, spec, folder), {}
    processes = [
        CONTEXT.Process(target=_join, args=(*place, rank, *work)) for rank in range(len(devices))
    ]
    for process in processes:
        process.start()
    try:
        while not (saved := list(folder.glob("checkpoint-*"))):
            assert all(process.is_alive() for process in processes)
            time.sleep(0.1)
    finally:
        for process in reversed(processes):
            time.sleep(1)
            process.kill()
            process.join()
    return saved[0]


def score_a_constant_guess(ranks, store):
    train_step = TrainStep(task_of(ranks, store, {}), ranks)
    with torch.no_grad():
        train_step.model.classifier.weight.zero_()
        train_step.model.classifier.bias.copy_(torch.tensor([1.0, 0.0]))
    return train_step.evaluate("val").measures


def run_with_nan_on_the_last_rank(ranks, store, spec):
    honest = ClassificationTask.batch

    def poisoned(self, shard, at):
        x, target = honest(self, shard, at)
        return (x * torch.nan if at.step == 2 and ranks.rank == ranks.size - 1 else x), target

    ClassificationTask.batch = poisoned  # This process ends with the call.
    return run(ranks, store, spec)


def same_weights(first, second):
    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
