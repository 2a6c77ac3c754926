"""How long a job would train on each number of one machine's GPUs.

The figures are for an H100. A slower card tends to have a slower link too, so the order holds.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from mixcore.models.transfer import freeze
from mixcore.schemas.job import MAX_EPOCHS, JobSpec
from mixcore.schemas.recipe import Recipe
from mixcore.training.defaults import spread
from mixcore.training.gradients import BUCKET_BYTES
from mixcore.training.task import Task

MOST_GPUS = 16
STEP_SECONDS, FLOP_PER_SECOND = 1.2e-3, 1e14
"""Fitted to replayed steps of ResNet-18 at 32 and 224 px, and of ResNet-50."""
LINK_BYTES_PER_SECOND, LINK_SECONDS, JOIN_SECONDS = 1e11, 2e-4, 4
"""Assumed: between PCIe's and NVLink's speed; the latency of a sum; the time that NCCL takes to
connect."""
SHARED_NORM_SECONDS = 1e-3
"""Assumed, for each layer: two sums, in a step that is launched kernel by kernel."""


@dataclass(frozen=True)
class Workload:
    flop: float
    """The operations in a forward and backward pass over one sample."""
    gradient_bytes: int
    norms: int
    """BatchNorm layers that take their statistics from the batch."""


def estimate(spec: JobSpec, task: Task[Any]) -> list[float]:
    """The seconds on one GPU, on two, and so on. `task` was opened for one."""
    workload, samples = measure(task), len(task.rows["train"])
    recipe = task.recipe
    if spec.time_limit and not (spec.epochs or spec.steps):
        # The count that does one GPU's work soonest is the one that does most in the time.
        epochs = math.ceil(recipe.epochs * spec.time_limit / seconds(workload, recipe, samples))
        recipe = recipe.model_copy(update={"epochs": min(epochs, MAX_EPOCHS)})
    counts = range(1, min(MOST_GPUS, spec.batch_size or MOST_GPUS) + 1)
    return [seconds(workload, spread(recipe, spec, samples, it), samples) for it in counts]


def measure(task: Task[Any]) -> Workload:
    model, recipe = task.build_model(initialise=False).eval(), task.recipe
    freeze(model, task.classifier(model), recipe.freeze)
    # Attention's own kernel for CPUs is not counted, and its plain form is.
    plain = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    # Mixed precision, as on a GPU, also keeps the count from depending on this CPU's kernels.
    with plain, torch.autocast("cpu", torch.bfloat16), FlopCounterMode(display=False) as counter:
        outputs = model(torch.zeros(1, 3, *task.sample_shape))
        forward = counter.get_total_flops()
        outputs.sum().backward()
    # A cached trunk runs in the first epoch alone.
    spared = recipe.cache_trunk * recipe.freeze * forward * (1 - 1 / recipe.epochs)
    layers = () if recipe.freeze_bn else model.modules()
    norms = sum(isinstance(layer, _BatchNorm) for layer in layers)
    gradient_bytes = sum(it.nbytes for it in model.parameters() if it.requires_grad)
    return Workload(counter.get_total_flops() - spared, gradient_bytes, norms)


def seconds(workload: Workload, recipe: Recipe, samples: int) -> float:
    count, batch = recipe.devices, min(recipe.batch_size, samples)
    step = step_seconds(workload, math.ceil(batch / count), count)
    if count > 1 and recipe.shares_statistics(samples):
        step += workload.norms * SHARED_NORM_SECONDS
    steps = min(recipe.epochs * (samples // batch), recipe.steps or math.inf)
    return steps * step + (JOIN_SECONDS if count > 1 else 0)


def step_seconds(
    workload: Workload, samples: int, count: int, link: float = LINK_BYTES_PER_SECOND
) -> float:
    """A step's time with `samples` on each of `count` GPUs, in a ring of `link` bytes a second."""
    compute = samples * workload.flop / FLOP_PER_SECOND
    if count == 1:
        return STEP_SECONDS + compute
    ring = 2 * (count - 1) / count * workload.gradient_bytes / link
    # All but the last bucket can be sent during the backward pass, which is two thirds of the work.
    last = ring * min(1, BUCKET_BYTES / workload.gradient_bytes)
    return STEP_SECONDS + compute + LINK_SECONDS + max(last, ring - 2 / 3 * compute)
