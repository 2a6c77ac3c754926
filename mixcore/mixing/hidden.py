"""The part of a plan that is carried out inside the model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from mixcore.devices import upload
from mixcore.errors import InvalidInput
from mixcore.mixing.plan import Plan
from mixcore.mixing.tensors import gather

PRODUCT_SAMPLES = 256
"""The largest batch for `mix_by_product`, whose work grows with the square of the batch."""


class Hidden(NamedTuple):
    """Mixing at a hidden layer. Only `place` is no tensor, so a CUDA graph per place serves all."""

    place: int
    """The layer whose output is mixed, from 1."""
    partners: Tensor
    shares: Tensor

    def window(self, places: Tensor) -> "Hidden":
        """The part for consecutive `places`, where each sample's partner is the next."""
        partners = torch.arange(len(places), device=places.device).roll(-1)
        return Hidden(self.place, partners, self.shares[places])

    def mix(self, values: Tensor) -> Tensor:
        partners, shares = self.partners.to(values.device), self.shares.to(values.device)
        if not values.is_cpu and values.element_size() == 2 and len(values) <= PRODUCT_SAMPLES:
            return mix_by_product(values, partners, shares)
        column = shares.to(values.dtype).view(-1, *[1] * (values.ndim - 1))
        return values.lerp(gather(values, partners), column)


def mix_by_product(values: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """Mix by a matrix product: one read and one write each way, a quarter of what `lerp` needs."""
    own = torch.eye(len(values), device=values.device)
    weights = own.lerp(own.index_select(0, partners), shares[:, None]).to(values.dtype)
    channels_last = values.ndim > 3 and values.stride(1) == 1
    rows = values.movedim(1, -1) if channels_last else values
    mixed = (weights @ rows.reshape(len(rows), -1)).view(rows.shape)
    return mixed.movedim(-1, 1) if channels_last else mixed


def split(plan: Plan, layers: int, device: torch.device) -> tuple[Plan, Hidden | None]:
    """What `plan` does to the input, and what it does in a model with this many layers."""
    place = plan.place(layers)
    if not place:
        return plan, None
    deep = tuple(step for step in plan.steps if step.mix.place(layers) is not None)
    shares = upload(replace(plan, steps=deep).shares(), device, torch.float32)
    rest = replace(plan, steps=tuple(step for step in plan.steps if step not in deep))
    return rest, Hidden(place, upload(plan.partners, device), shares)


class LayerHooks:
    """Forward hooks that do nothing outside `mixing`.

    They stay in place between steps, since compiled code does not notice a hook come or go. A deep
    copy of the model, such as a moving average, gets hooks of its own that stay inactive.
    """

    def __init__(self) -> None:
        self._hidden: Hidden | None = None
        self._reached = False

    def attach(self, layers: Sequence[nn.Module]) -> list[RemovableHandle]:
        return [
            layer.register_forward_hook(partial(self._mix_output, place))
            for place, layer in enumerate(layers, 1)
        ]

    @contextmanager
    def mixing(self, hidden: Hidden | None) -> Iterator[None]:
        self._hidden, self._reached = hidden, False
        try:
            yield
        finally:
            self._hidden = None
        if hidden is not None and not self._reached:
            raise InvalidInput(
                f"The labels were mixed, but layers[{hidden.place - 1}] never ran. "
                "Call the model inside the `with` block."
            )

    def _mix_output(self, place: int, layer: nn.Module, inputs: Any, output: Any) -> Any:
        hidden = self._hidden
        if hidden is None or hidden.place != place:
            return output
        if not isinstance(output, Tensor) or output.shape[:1] != hidden.shares.shape:
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InvalidInput(
                f"Expected layers[{place - 1}] to return a tensor of shape "
                f"({len(hidden.shares)}, ...), got {got}."
            )
        self._reached = True
        return hidden.mix(output)
