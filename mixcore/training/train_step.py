"""A model with its optimiser: everything that a step changes."""

import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import Generic

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mixcore.errors import TrainingError
from mixcore.models.transfer import freeze
from mixcore.schemas.dataset import Split
from mixcore.training.batch_norm import SharedBatchNorm
from mixcore.training.checkpoints import State
from mixcore.training.gradients import GradientSync
from mixcore.training.graphs import GraphedFunction
from mixcore.training.muon import Muon
from mixcore.training.optimizers import build_optimizer, scaled_rates
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator
from mixcore.training.task import Batch, Scores, Task

MEASURED_PASSES = 8
"""Without gradients, about this many passes fit in the memory of one."""

log = logging.getLogger(__name__)


class TrainStep(Generic[Batch]):
    def __init__(self, task: Task[Batch], ranks: Ranks, state: State | None = None) -> None:
        self.task, self.ranks = task, ranks
        self.recipe = recipe = task.recipe
        torch.manual_seed(recipe.seed)
        self.model = model = task.build_model(initialise=state is None)
        ranks.broadcast(model.state_dict().values())
        freeze(model, classifier := task.classifier(model), recipe.freeze)
        muon_dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        settings = recipe.optimizer, recipe.lr, recipe.weight_decay, muon_dtype, recipe.layer_decay
        self.optimizer = build_optimizer(model, classifier, *settings)
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=recipe.precision == "fp16")
        self.average = ModelEmaV3(model, recipe.ema, use_warmup=True) if recipe.ema else None
        if state:
            for name, part in self._parts().items():
                part.load_state_dict(state[name])
        self._enter_training()
        self._divide_batch()
        self._choose_kernels()

    @property
    def scored(self) -> nn.Module:
        """The weights that are evaluated and kept."""
        return self.average.module if self.average else self.model

    def step(self, batch: Batch, samples: int, weight: float, step: int, lr_share: float) -> Tensor:
        """Learn from this rank's `samples`, which make up `weight` of the whole batch.

        Returns the task's measures, weighted so that their sum over the ranks is the batch's mean.
        """
        self._seed_dropout(step)
        (self.ranks.extend_deadline if self.recipe.compile else self.ranks.heartbeat)()
        # A graph would fix a plain number at its first value.
        share = self._lr_share.fill_(lr_share) if self.graphed else lr_share
        if self._sync:
            measures = self._run_backward(batch, samples, weight)
            self._sync.reduce()
            self._run_update(share)
        else:
            measures = self._run_both(batch, samples, weight, share)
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

    def scoring_seconds(self) -> dict[str, float]:
        """How long each held-out split will take to score at the end."""
        with self._scoring(exact=True):
            each = self.task.scoring_seconds(self.scored)
        return {
            "val": each * len(self.task.rows["val"]),
            "test": each * len(self.task.rows["test"]),
        }

    def weights(self) -> dict[str, Tensor]:
        """A copy of the weights, on the device: a move to the host each epoch cost an H100 5%."""
        return {name: value.clone() for name, value in self.scored.state_dict().items()}

    def state_dict(self) -> State:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def _divide_batch(self) -> None:
        """Set up the ranks and the passes to learn what one pass over the whole batch would."""
        samples, model = len(self.task.rows["train"]), self.model
        norms = [it for it in model.modules() if isinstance(it, _BatchNorm) and it.training]
        self._passes = self.recipe.passes(samples)
        self._shares_statistics = bool(norms) and self.recipe.shares_statistics(samples)
        if self._shares_statistics:
            log.info("BatchNorm's statistics are shared between the ranks and their passes.")
        self._group = MEASURED_PASSES if self._shares_statistics else 1
        if (updates := math.ceil(self._passes / self._group)) > 1:
            for norm in norms:  # Running statistics forget as quickly as with one update a step.
                norm.momentum = norm.momentum and 1 - (1 - norm.momentum) ** (1 / updates)
        self._sync = None
        if self.ranks.backend:
            trained = [it for it in model.parameters() if it.requires_grad]
            running = [it for norm in norms for it in norm.buffers() if it.is_floating_point()]
            self._sync = GradientSync(trained, running, self.ranks)

    def _choose_kernels(self) -> None:
        """Compile and replay whatever part of the step has no collective inside it."""
        recipe, device = self.recipe, self.ranks.device
        if recipe.compile and not shutil.which(os.environ.get("CXX", "g++")):
            raise TrainingError("compile needs g++ on the worker. Install it, or leave it out.")
        self._loss = self.task.loss
        if recipe.compile and self._shares_statistics:
            log.warning("The model is not compiled, since its layers share their statistics.")
        elif recipe.compile:
            self._loss = torch.compile(self.task.loss, dynamic=False)
        self.graphed: list[GraphedFunction] = []
        self._lr_share = torch.zeros((), device=device)

        def replayed(function: Callable[..., Tensor], can: bool = True) -> Callable[..., Tensor]:
            if not (can and recipe.cuda_graphs and device.type == "cuda"):
                return function
            self.graphed.append(GraphedFunction(function, device))
            return self.graphed[-1]

        if self._sync:
            shared = isinstance(self.optimizer, Muon) and self.optimizer.share_work(self.ranks)
            self._run_backward = replayed(self._backward, not self._shares_statistics)
            self._run_update = replayed(self._update, not shared)
        else:
            self._run_both = replayed(self._backward_and_update)

    def _backward_and_update(
        self, batch: Batch, samples: int, weight: float, lr_share: float | Tensor
    ) -> Tensor:
        measures = self._backward(batch, samples, weight)
        self._update(lr_share)
        return measures

    def _backward(self, batch: Batch, samples: int, weight: float) -> Tensor:
        measured: list[Tensor] = []
        for part, means in self._forward_passes(batch, samples):
            means = means * (weight * (part.stop - part.start) / samples)
            sync = self._sync if part.stop == samples else None
            # Shared statistics have collectives of their own, whose order must not be disturbed.
            with sync.collecting(overlap=not self._shares_statistics) if sync else nullcontext():
                self.scaler.scale(means[0]).backward()
            measured.append(means.detach())
            self.ranks.heartbeat()
        return sum(measured[1:], measured[0])

    def _forward_passes(self, batch: Batch, samples: int) -> Iterator[tuple[slice, Tensor]]:
        def forward(part: slice) -> Tensor:
            with norm, self.ranks.autocast(self.recipe.precision):
                return self._loss(self.model, batch, part)

        groups = math.ceil(self._passes / self._group)
        cuts = _cuts(samples, self._passes)
        for first, last in pairwise(_cuts(self._passes, groups)):
            norm = SharedBatchNorm(self.ranks) if self._shares_statistics else nullcontext()
            if last - first > 1:
                with torch.no_grad():
                    forward(slice(cuts[first], cuts[last]))
            for start, stop in pairwise(cuts[first : last + 1]):
                yield slice(start, stop), forward(slice(start, stop))

    def _update(self, lr_share: float | Tensor) -> Tensor:
        if self._sync:
            self._sync.hand_over()
        with scaled_rates(self.optimizer, self.peaks, lr_share):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return self._lr_share  # A graph has to give something back.

    def _parts(self) -> State:
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts | ({"average": self.average} if self.average else {})

    @contextmanager
    def _scoring(self, exact: bool) -> Iterator[None]:
        self.scored.eval()
        with torch.no_grad(), self.ranks.autocast("fp32" if exact else self.recipe.precision):
            yield
        self._enter_training()

    def _enter_training(self) -> None:
        self.model.train()
        for layer in self.model.modules() if self.recipe.freeze_bn else ():
            if isinstance(layer, _BatchNorm):
                layer.training = False

    def _seed_dropout(self, step: int) -> None:
        rng = generator(self.recipe.seed, Stream.DROPOUT, step, self.ranks.rank)
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _cuts(count: int, parts: int) -> list[int]:
    """The edges of `parts` nearly equal runs of `count` things."""
    return [math.ceil(place * count / parts) for place in range(parts + 1)]
