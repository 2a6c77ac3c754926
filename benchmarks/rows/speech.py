"""Training on sounds, against the same model behind a DataLoader that featurises each clip."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.samples import imported
from mixcore.data.store import Store
from mixcore.runtime.resources import cores
from mixcore.runtime.startup import keep_freed_memory
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Report
from mixcore.tasks.audio.task import AudioTask
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from mixcore.training.task import open_task
from mixcore.training.train_step import TrainStep

PEER_EPOCHS = 6


def speech(inputs: Inputs) -> Iterator[Comparison]:
    keep_freed_memory()  # As a rank does. Every contender gains from it.
    store, spec = imported(inputs, "sounds"), JobSpec(dataset="data", model="fastnet")
    ranks = Ranks(torch.device("cpu"))

    def ours() -> Sample:
        reports: list[Report] = []
        result = train(spec, store, inputs.scratch / "run", ranks, report=reports.append) or {}
        rates = [r.row["samples_per_second"] or 0 for r in reports if r.kind == "epoch"]
        return {"clips/s": statistics.median(rates), "test %": 100 * (result["test_accuracy"] or 0)}

    task = open_task(spec, Store(store), ranks)
    assert isinstance(task, AudioTask)
    peers = {
        f"DataLoader, {workers} workers": _behind_a_loader(task, inputs["sounds"], workers)
        for workers in sorted({0, 1, cores()})
    }
    yield Comparison("Speech, with the defaults", {"mixcore": ours, **peers})


class _Clips(Dataset[tuple[Tensor, int]]):
    """Reads, shifts, transforms and masks one clip at a time, as torchaudio's recipes do."""

    def __init__(self, task: AudioTask, top: Path) -> None:
        rows = task.rows["train"]
        self.files = [top / name for name in task.store.names(rows)]
        self.labels, self.clip, self.mel = task.labels[rows].tolist(), task.clip, task.log_mel
        self.augment, self.size = task.recipe.augment, task.recipe.image_size

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        samples, rate = soundfile.read(self.files[index], dtype="float32")
        if rate != self.clip.rate:
            samples = soxr.resample(samples, rate, self.clip.rate)
        length, mel = self.clip.length, self.mel
        wave = torch.from_numpy(samples * (32767 / np.abs(samples).max()))[:length]
        reach = round(self.augment.shift * length)
        before = (length - len(wave)) // 2 + np.random.randint(-reach, reach + 1)
        wave = F.pad(wave, (before, length - len(wave) - before))
        spectrum = torch.stft(wave, mel.points, mel.hop, window=mel.window, return_complex=True)
        picture = (mel.filters @ spectrum.abs().square() + 1e-8).log10() / 2 + 2.8
        for lines in (picture, picture.T):
            width = np.random.randint(round(self.augment.mask * self.size) + 1)
            lines[np.random.randint(self.size - width) :][:width] = 0
        return picture[:, : self.size].expand(3, -1, -1), self.labels[index]


def _behind_a_loader(task: AudioTask, top: Path, workers: int) -> Contender:
    def contender() -> Sample:
        train_step, size = TrainStep(task, task.ranks), task.recipe.batch_size
        options = {"num_workers": workers, "persistent_workers": workers > 0, "drop_last": True}
        loader = DataLoader(_Clips(task, top), size, shuffle=True, **options)  # type: ignore[arg-type]
        rates = []
        for _ in range(PEER_EPOCHS):
            began = time.perf_counter()
            for x, y in loader:
                x, target = task.mixer(x.contiguous(memory_format=torch.channels_last), y)
                with task.ranks.autocast(task.recipe.precision):
                    F.cross_entropy(train_step.model(x), target).backward()
                train_step.optimizer.step()
                train_step.optimizer.zero_grad()
            rates.append(len(loader) * size / (time.perf_counter() - began))
        return {"clips/s": statistics.median(rates)}

    return contender
