"""Each method's cost as a share of a training step of timm's ResNet-18, with every batch mixed.

Alone, on any device: `python -m benchmarks.rows.methods [cuda]`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Literal

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness import Comparison, Inputs, Sample, measure, table
from mixcore import Mixer
from mixcore.mixing.hidden import Hidden, LayerHooks
from mixcore.models.convolution import tune_for_cpu
from mixcore.models.registry import model_entry
from mixcore.models.stages import STAGES, early_stages
from mixcore.schemas.methods import METHODS
from mixcore.training.graphs import GraphedFunction
from mixcore.training.ranks import Ranks

SETTINGS = (32, 128, 10), (224, 32, 1000)
"""Side, batch size and classes."""
MODES: tuple[Literal["batch", "sample"], ...] = "batch", "sample"


def methods(inputs: Inputs | None = None, device: str = "cpu") -> Iterator[Comparison]:
    for side, size, classes in SETTINGS:
        bench = _Bench(torch.device(device), side, size, classes)
        contenders = {"the step": bench.step}
        for name, mode in product([name for name in METHODS if name != "none"], MODES):
            mixer = Mixer(name, classes, prob=1, mode=mode, inplace=True)
            contenders[f"{name}, by {mode}"] = partial(bench.cost, mixer)
        title = f"Mixing {size} images of {side} px, {device}, {bench.precision}"
        yield Comparison(title, contenders, repeats=5)


def gpu_methods(inputs: Inputs) -> Iterator[Comparison]:
    return methods(inputs, "cuda")


class _Bench:
    def __init__(self, device: torch.device, side: int, size: int, classes: int) -> None:
        self.ranks = Ranks(device)
        self.precision = self.ranks.best_precision()
        self.model = timm.create_model("resnet18", num_classes=classes)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3, 0.9, fused=True)
        self.images = torch.randn(size, side, side, 3, device=device).permute(0, 3, 1, 2)
        self.x, self.y = self.images.clone(), torch.randint(classes, (size,))
        self.plain, self.hooks = Mixer("none", classes), LayerHooks()
        stages = early_stages(self.model, model_entry("resnet18").stages(self.model), side)
        self.hooks.attach(stages)
        self.learn: Callable[..., Tensor] = self._learn
        self.outputs: list[Tensor] = []
        self.step_ms = 0.0
        if self.x.is_cuda:
            self.learn = GraphedFunction(self._learn, device)
            return
        tune_for_cpu(self.model)
        with (
            stages[0].register_forward_hook(lambda _, __, out: self.outputs.append(out.detach())),
            stages[1].register_forward_hook(lambda _, __, out: self.outputs.append(out.detach())),
        ):
            self._train(self.plain)

    def step(self) -> Sample:
        calls, warm_up = (100, 5) if self.x.is_cuda else (2, 1)
        self.step_ms = self._time(self._train, self.plain, calls, warm_up)
        return {"ms": self.step_ms, "% of a step": 100}

    def cost(self, mixer: Mixer) -> Sample:
        if self.x.is_cuda:
            # The host draws while the GPU works, so what counts is how much longer the loop takes.
            ms = self._time(self._train, mixer, 100, 20) - self.step()["ms"]
        else:
            # A CPU step varies by more than mixing takes, so mixing is timed alone.
            ms = self._time(self._mix, mixer, 30, 3)
        return {"ms": ms, "% of a step": 100 * ms / self.step_ms}

    def _time(self, call: Callable[[Mixer], None], mixer: Mixer, calls: int, warm_up: int) -> float:
        mixer.reseed(0)
        self.x.copy_(self.images)
        for count in (warm_up, calls):
            began = time.perf_counter()
            for _ in range(count):
                call(mixer)
            if self.x.is_cuda:
                torch.cuda.synchronize()
        return (time.perf_counter() - began) / calls * 1000

    def _train(self, mixer: Mixer) -> None:
        self.learn(*mixer.prepare(self.x, self.y, mixer.draw(self.x.shape), STAGES))

    def _mix(self, mixer: Mixer) -> None:
        *_, hidden = mixer.prepare(self.x, self.y, mixer.draw(self.x.shape), STAGES)
        if hidden:
            output = self.outputs[hidden.place - 1].detach().requires_grad_()
            torch.autograd.grad(hidden.mix(output), output, output)

    def _learn(self, x: Tensor, target: Tensor, hidden: Hidden | None) -> Tensor:
        with self.ranks.autocast(self.precision), self.hooks.mixing(hidden):
            loss = F.cross_entropy(self.model(x).float(), target)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


if __name__ == "__main__":
    for comparison in methods(None, *sys.argv[1:2]):
        print(table(comparison.title, measure(comparison, comparison.repeats)), flush=True)
