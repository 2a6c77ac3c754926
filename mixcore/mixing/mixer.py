"""The Mixer: everything that the methods have in common."""

import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from importlib import import_module
from numbers import Integral, Real
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate, get_worker_info

from mixcore.errors import InvalidInput, suggest
from mixcore.mixing.hidden import Hidden, LayerHooks, split
from mixcore.mixing.pairs import Indices, Pairs, next_in_line, random_cycle
from mixcore.mixing.plan import Method, Mix, Plan, Step
from mixcore.mixing.targets import dense_targets, mix_targets
from mixcore.mixing.tensors import FLOATS, can_overwrite, duplicate
from mixcore.schemas.methods import default_prob, method_names, needs_layers, resolve_alpha

MODES = ("batch", "sample")


class Mixer:
    """Mixes a batch and its labels, on the batch's device and without waiting for it.

        mixer = Mixer("cutmix", num_classes=10)
        x, target = mixer(x, y)
        loss = F.cross_entropy(model(x), target)

    Args:
        method: A method's name, such as "mixup", or a list from which each draw picks one.
        num_classes: The width of the targets.
        alpha: The Beta parameter, or a map from method to it. A method whose alpha is 0 leaves
            its draws unmixed. Default: each method's usual value.
        prob: The chance that a draw mixes. Default: the smallest of the methods' usual values.
        mode: Whether to draw once for each "batch" or for each "sample".
        label_smoothing: The share of each target that is spread evenly over all classes.
        seed: Seeds the Mixer's own generator: a number, or a tuple such as (seed, rank). Default:
            entropy from the system.
        inplace: Whether to overwrite `x`. A batch that requires grad, or is an expanded view, is
            copied all the same.
        layers: The modules at whose outputs manifold_mixup may mix, besides the input. With
            these, use `mixing`.
    """

    def __init__(
        self,
        method: str | Sequence[str],
        num_classes: int,
        *,
        alpha: float | Mapping[str, float] | None = None,
        prob: float | None = None,
        mode: Literal["batch", "sample"] = "batch",
        label_smoothing: float = 0.0,
        seed: int | tuple[int, ...] | None = None,
        inplace: bool = False,
        layers: Sequence[nn.Module] = (),
    ) -> None:
        if not _is_integer(num_classes) or num_classes < 1:
            raise InvalidInput(f"num_classes must be an integer, 1 or more, got {num_classes!r}.")
        if mode not in MODES:
            raise InvalidInput(
                f"mode must be 'batch' or 'sample', got {mode!r}.{suggest(str(mode), MODES)}"
            )
        self.methods = method_names(method)
        self.num_classes = int(num_classes)
        self.alpha = resolve_alpha(self.methods, alpha)
        self.prob = default_prob(self.methods) if prob is None else _fraction("prob", prob)
        self.mode = mode
        self.label_smoothing = _fraction("label_smoothing", label_smoothing)
        self.inplace = inplace
        key = seed if seed is None or isinstance(seed, tuple) else (seed,)
        self._rng = np.random.default_rng() if key is None else _generator(key)
        self._loader_seed: int | None = None
        layers = _checked_layers(layers)
        self._layers = len(layers) if needs_layers(self.methods) else 0
        self._hooks = LayerHooks()
        for handle in self._hooks.attach(layers[: self._layers]):
            weakref.finalize(self, handle.remove)

    def __repr__(self) -> str:
        return (
            f"Mixer({list(self.methods)}, num_classes={self.num_classes}, alpha={self.alpha}, "
            f"prob={self.prob}, mode={self.mode!r}, label_smoothing={self.label_smoothing}, "
            f"inplace={self.inplace})"
        )

    def __call__(self, x: Tensor | list[Any], y: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mixed batch and its (N, classes) float32 targets.

        `y` holds class indices, shape (N,), or soft or multi-hot labels, shape (N, classes).
        When the draw mixes nothing, the batch returned is `x` itself. A list of (x, y) samples
        is stacked first, so a Mixer can be a DataLoader's `collate_fn`.
        """
        if y is None and isinstance(x, list):
            x, y = self._collate(x)
        x = _check_tensor("x", x)
        return self.apply(x, _check_tensor("y", y), self.draw(x.shape))

    @contextmanager
    def mixing(
        self, x: Tensor, y: Tensor, plan: Plan | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Mix as a call does. Within the block, the model also mixes at one of `layers` if drawn.

        with mixer.mixing(x, y) as (x, target):
            F.cross_entropy(model(x), target).backward()
        """
        plan = self.draw(_check_tensor("x", x).shape) if plan is None else plan
        x, targets, hidden = self.prepare(x, y, plan, self._layers)
        with self._hooks.mixing(hidden):
            yield x, targets

    def draw(self, shape: Sequence[int], *, shuffled: bool = False) -> Plan:
        """Make every random choice for one batch of this shape.

        In a batch that is `shuffled` already, each sample's partner is simply the next one.
        """
        shape = tuple(shape)
        # Checked for the most demanding method, so that a wrong shape fails at once, not by chance.
        strictest = max(self.methods, key=lambda name: _module(name).AXES)
        axes = _module(strictest).AXES
        if len(shape) <= axes:
            raise InvalidInput(
                f"{strictest} expects shape (N, ...{', H, W' if axes else ''}), got {shape}."
            )
        partners = next_in_line(shape[0]) if shuffled else random_cycle(self._rng, shape[0])
        steps = []
        for name, rows in self._assign(shape[0]):
            alpha = self.alpha.get(name, math.nan)
            if alpha == 0 or not len(rows):
                continue
            draws = 1 if self.mode == "batch" else len(rows)
            mix = _module(name).draw(self._rng, (len(rows), *shape[1:]), draws, alpha)
            # A lone sample has no partner to show, and is not patched with pieces of itself.
            if mix is not None and (shape[0] > 1 or not mix.shares().any()):
                steps.append(Step(mix, rows))
        return Plan(partners, tuple(steps), shape[len(shape) - axes :])

    def apply(self, x: Tensor, y: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        """Mix as `plan` says. This draws nothing, so a plan can be applied more than once."""
        if self._layers:
            raise InvalidInput(
                "A Mixer with layers has to surround the model's forward pass: "
                "`with mixer.mixing(x, y) as (x, target):`."
            )
        return self.prepare(x, y, plan, 0)[:2]

    def prepare(
        self, x: Tensor, y: Tensor, plan: Plan, layers: int
    ) -> tuple[Tensor, Tensor, Hidden | None]:
        """The model's input, the final targets, and the mixing left to one of its `layers`."""
        _check_batch(x, y, plan)
        targets = dense_targets(y, self.num_classes, self.label_smoothing, x.device)
        plan, hidden = split(plan, layers, x.device)
        if plan.steps:
            parts = [(step.mix, Pairs(step.rows, plan.partners, x.device)) for step in plan.steps]
            work = [(mix.fit(x, pairs), pairs) for mix, pairs in parts]
            path = _edit if x.is_cpu and not x.requires_grad else _blend
            x = path(x, work, self.inplace and can_overwrite(x))
            targets = mix_targets(targets, y, self.label_smoothing, plan.partners, work)
        # Last, since inside the model a partner is whatever another method has made of it.
        return x, hidden.mix(targets) if hidden else targets, hidden

    def targets(self, y: Tensor) -> Tensor:
        """The smoothed (N, classes) float32 targets of unmixed labels."""
        _check_tensor("y", y)
        return dense_targets(y, self.num_classes, self.label_smoothing, y.device)

    def reseed(self, *key: int) -> None:
        """Make the draws that follow a function of `key` alone, such as (seed, step, rank)."""
        self._rng = _generator(key)

    def state_dict(self) -> dict[str, Any]:
        """The generator's state. It survives JSON, even where numbers are read as doubles."""
        state = dict(self._rng.bit_generator.state)
        return state | {"state": {name: hex(value) for name, value in state["state"].items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        rng = np.random.default_rng(0)
        try:
            words = {name: int(value, 16) for name, value in state["state"].items()}
            rng.bit_generator.state = {**state, "state": words}
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise InvalidInput("Expected a state that Mixer.state_dict() returned.") from error
        self._rng = rng

    def _collate(self, samples: list[Any]) -> tuple[Tensor, Tensor]:
        if not samples or not all(isinstance(s, tuple | list) and len(s) == 2 for s in samples):
            raise InvalidInput("Expected a batch and its labels, or a list of (x, y) samples.")
        worker = get_worker_info()
        if worker and worker.seed != self._loader_seed:
            # Each epoch, every loader process starts from the same copy of this Mixer.
            self._loader_seed = worker.seed
            self.reseed(int(self._rng.integers(2**63)), worker.seed)
        x, y = default_collate(samples)
        return x, y

    def _assign(self, size: int) -> list[tuple[str, Indices]]:
        """The rows that each method gets."""
        # One uniform number decides both: below prob it mixes, and its place there picks a method.
        if self.mode == "batch":
            chance = self._rng.random()
            if chance >= self.prob:
                return []
            return [(self.methods[int(chance / self.prob * len(self.methods))], np.arange(size))]
        limits = self.prob * (np.arange(1, len(self.methods) + 1) / len(self.methods))
        picks = limits.searchsorted(self._rng.random(size), side="right")
        return [(name, (picks == pick).nonzero()[0]) for pick, name in enumerate(self.methods)]


def _edit(x: Tensor, work: list[tuple[Mix, Pairs]], inplace: bool) -> Tensor:
    """The CPU path, which touches only what changes and builds no large temporaries."""
    out = x if inplace else duplicate(x)
    # A later method must not read partners that an earlier one has already mixed.
    source = out if len(work) == 1 else duplicate(x) if inplace else x
    for mix, pairs in work:
        mix.edit(out, source, pairs)
    # Autograd cannot see writes made through numpy.
    torch.autograd.graph.increment_version(out)
    return out


def _blend(x: Tensor, work: list[tuple[Mix, Pairs]], inplace: bool) -> Tensor:
    """The path for other devices and for autograd: a few operations on the whole batch."""
    parts = [mix.blend(x, pairs) for mix, pairs in work]
    if work[0][1].whole and not inplace:
        return parts[0]
    out = x if inplace else x.clone()
    for (_, pairs), part in zip(work, parts, strict=True):
        pairs.put(out, part)
    return out


@cache
def _module(name: str) -> Method:
    return cast(Method, import_module(f"mixcore.mixing.methods.{name}"))


def _generator(key: Sequence[int]) -> np.random.Generator:
    if not key or not all(map(_is_integer, key)):
        raise InvalidInput(f"A seed is made of one or more integers, got {list(key)}.")
    # numpy would give (1,) and (1, 0) one stream, and share it with any other user of that key.
    digest = blake2b(repr([int(part) for part in key]).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidInput(f"{name} must be a number from 0 to 1, got {value!r}.")
    return float(value)


def _checked_layers(layers: object) -> list[nn.Module]:
    listed = isinstance(layers, Sequence | nn.ModuleList | nn.Sequential)
    found = list(cast(Sequence[Any], layers)) if listed else []
    if not listed or not all(isinstance(layer, nn.Module) for layer in found):
        raise InvalidInput("layers must be a list of the model's modules, such as [model.layer1].")
    return found


def _check_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise InvalidInput(f"Expected {name} to be a tensor, got {type(value).__name__}.")
    return value


def _check_batch(x: Tensor, y: Tensor, plan: Plan) -> None:
    _check_tensor("x", x)
    _check_tensor("y", y)
    if x.dtype not in FLOATS:
        raise InvalidInput(
            f"Expected a float batch of 16 bits or more, got {x.dtype}. Convert it before mixing."
        )
    if not isinstance(plan, Plan):
        raise InvalidInput(f"Expected a plan from Mixer.draw(), got {type(plan).__name__}.")
    size = len(plan.partners)
    if x.shape[:1] != (size,) or (plan.size and x.shape[1:][-len(plan.size) :] != plan.size):
        expected = ", ".join(map(str, (size, "...", *plan.size)))
        raise InvalidInput(f"The plan was drawn for shape ({expected}), got {tuple(x.shape)}.")
    if y.shape[:1] != (size,):
        raise InvalidInput(
            f"Expected labels of shape ({size},) or ({size}, classes) for a batch of shape "
            f"{tuple(x.shape)}, got {tuple(y.shape)}."
        )
