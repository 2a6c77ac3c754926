"""A model with its optimiser: everything that a step changes."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import Generic

import torch
from timm.layers import convert_sync_batchnorm
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mixcore.data.source import Split
from mixcore.errors import TrainingError
from mixcore.models.transfer import freeze
from mixcore.seeds import Stream, generator
from mixcore.tasks.task import Batch, Scores, Task
from mixcore.training.checkpoints import State
from mixcore.training.graphs import Graphed
from mixcore.training.optimizers import build_optimizer, scaled_rates
from mixcore.training.ranks import Ranks


class Learner(Generic[Batch]):
    def __init__(self, task: Task[Batch], ranks: Ranks, state: State | None = None) -> None:
        self.task, self.ranks = task, ranks
        self.recipe = recipe = task.recipe
        torch.manual_seed(recipe.seed)
        model = task.build_model(initialise=state is None)
        if recipe.sync_bn and ranks.backend and ranks.device.type == "cuda":
            model = convert_sync_batchnorm(model)
        self.model = model
        freeze(model, recipe.freeze)
        self.parallel = _replicate(model) if ranks.backend else None
        # On a CPU, Muon's products in float32 would be a quarter of a fine-tuning step.
        halved = recipe.precision == "bf16" and ranks.device.type == "cpu"
        muon_dtype = torch.bfloat16 if halved else torch.float32
        self.optimizer = build_optimizer(
            model, recipe.optimizer, recipe.lr, recipe.weight_decay, muon_dtype
        )
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=recipe.precision == "fp16")
        self.average = ModelEmaV3(model, recipe.ema, use_warmup=True) if recipe.ema else None
        self._passes = recipe.passes(len(task.rows["train"]))
        if recipe.compile and not shutil.which(os.environ.get("CXX", "g++")):
            raise TrainingError("compile needs g++ on the worker. Install it, or leave it out.")
        self._loss = torch.compile(task.loss, dynamic=False) if recipe.compile else task.loss
        # DDP decides on the host what to send, so it cannot be replayed.
        alone_on_gpu = ranks.device.type == "cuda" and not self.parallel and recipe.cuda_graphs
        self.graphed = Graphed(self._learn, ranks.device) if alone_on_gpu else None
        self._lr_share = torch.zeros((), device=ranks.device)
        if state:
            for name, part in self._parts().items():
                part.load_state_dict(state[name])
        self._enter_training()

    @property
    def scored(self) -> nn.Module:
        """The weights that are evaluated and kept."""
        return self.average.module if self.average else self.model

    def step(self, batch: Batch, samples: int, weight: float, step: int, lr_share: float) -> Tensor:
        """Learn from this rank's `samples`, which make up `weight` of the whole batch.

        Returns the task's measures, weighted so that their sum over the ranks is the batch's mean.
        """
        self._seed_dropout(step)
        (self.ranks.warn_of_wait if self.recipe.compile else self.ranks.pulse)()
        if self.graphed:
            # A graph would fix a plain number at its first value.
            measures = self.graphed(batch, samples, weight, self._lr_share.fill_(lr_share))
        else:
            measures = self._learn(batch, samples, weight, lr_share)
        if self.average:
            self.average.update(self.model, step + 1)
        return measures

    def evaluate(self, split: Split, exact: bool = False) -> Scores | None:
        """None if the split is empty. `exact` scores in float32, as predictions are made."""
        if not len(self.task.rows[split]):
            return None
        with self._scoring(exact):
            return self.task.evaluate(self.scored, split)

    def probe(self, final: bool) -> dict[str, float]:
        with self._scoring(exact=final):
            return self.task.probe(self.scored, final)

    def weights(self) -> dict[str, Tensor]:
        """A copy, left on the device: moving it to the host each epoch cost an H100 5%."""
        return {name: value.clone() for name, value in self.scored.state_dict().items()}

    def state_dict(self) -> State:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def _learn(self, batch: Batch, samples: int, weight: float, lr_share: float | Tensor) -> Tensor:
        passes, measured = self._passes, []
        for start, stop in pairwise(math.ceil(i * samples / passes) for i in range(passes + 1)):
            with self.parallel.no_sync() if self.parallel and stop < samples else nullcontext():
                with self.ranks.autocast(self.recipe.precision):
                    means = self._loss(self.parallel or self.model, batch, slice(start, stop))
                means = means * (weight * (stop - start) / samples)
                # DDP averages over the ranks, where the weights call for a sum.
                self.scaler.scale(means[0] * self.ranks.size).backward()
            measured.append(means.detach())
            self.ranks.pulse()
        with scaled_rates(self.optimizer, self.peaks, lr_share):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return sum(measured[1:], measured[0])

    def _parts(self) -> State:
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts | ({"average": self.average} if self.average else {})

    @contextmanager
    def _scoring(self, exact: bool) -> Iterator[None]:
        self.ranks.follow_leader(self.scored.buffers())
        self.scored.eval()
        with torch.no_grad(), self.ranks.autocast("fp32" if exact else self.recipe.precision):
            yield
        self._enter_training()

    def _enter_training(self) -> None:
        self.model.train()
        for layer in self.model.modules() if self.recipe.freeze_bn else ():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = False

    def _seed_dropout(self, step: int) -> None:
        seed = int(
            generator(self.recipe.seed, Stream.DROPOUT, step, self.ranks.rank).integers(2**63)
        )
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _replicate(model: nn.Module) -> DistributedDataParallel:
    # Looking for unused parameters also stops DDP from regrouping its buckets after the first
    # step, which would make a resumed run add its gradients in another order.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    # Running statistics matter only when evaluating, so they are sent then and not at every step.
    parallel.broadcast_buffers = False
    return parallel
