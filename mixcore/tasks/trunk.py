"""The output of a network's frozen trunk, computed once for each sample and shared by jobs."""

import math
import zlib
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.row_cache import RowCache
from mixcore.data.store import Rows
from mixcore.devices import send, upload
from mixcore.mixing.mixer import Mixer
from mixcore.mixing.plan import Plan
from mixcore.mixing.tensors import gather
from mixcore.models.blocks import Chain
from mixcore.schemas.job import Precision
from mixcore.schemas.messages import RELEASE
from mixcore.training.ranks import Ranks


class Trunk:
    """Gives a trunk's output as (N, tokens, C) for a transformer, and else as (N, C, H, W)."""

    def __init__(
        self,
        chain: Chain,
        images: Callable[[Rows], Tensor],
        ranks: Ranks,
        precision: Precision,
        dtype: torch.dtype,
    ) -> None:
        """It runs in `precision` on the normalised `images` of some rows, and stores `dtype`."""
        self.chain, self.images, self.ranks = chain, images, ranks
        self.precision, self.dtype = precision, dtype

    def open(self, folder: Path, inputs: str, size: int, rows: int) -> "Trunk":
        """Open the cache for about so many `rows`. `inputs` names all that decides the images."""
        self._shape = self._run(torch.zeros(1, 3, size, size, device=self.ranks.device)).shape[1:]
        weights = 0
        for weight in (it for block in self.chain.trunk for it in block.weights):
            weights = zlib.crc32(_bytes(weight.detach().cpu().reshape(1, -1))[0], weights)
        key = RELEASE, inputs, weights, self.ranks.device.type, self.precision, self.dtype
        number = int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest())
        record_bytes = self._shape.numel() * self.dtype.itemsize
        self._cache = RowCache(folder / f"trunk-{number}.bin", record_bytes, rows)
        return self

    @property
    def is_kept(self) -> bool:
        return self._cache.is_open

    @property
    def grid(self) -> tuple[int, int]:
        """The height and the width of the grid of tokens or of feature vectors."""
        prefix = self.chain.prefix_tokens
        side = self._shape[0] if prefix is None else math.isqrt(self._shape[0] - prefix)
        return side, side

    def __call__(self, rows: Rows, flips: NDArray[np.bool_] | None = None) -> Tensor:
        slots = 2 * rows + (0 if flips is None else flips)
        outputs = torch.empty(len(rows), *self._shape, dtype=self.dtype)
        records = _bytes(outputs)
        found = map(self._cache.read, slots.tolist(), records)
        if len(missing := np.flatnonzero([not it for it in found])):
            images = self.images(rows[missing])
            if (mirrored := slots[missing] % 2 == 1).any():
                chosen = upload(mirrored, images.device).view(-1, 1, 1, 1)
                images = torch.where(chosen, images.flip(3), images)
            outputs[missing] = self._run(images).to("cpu", self.dtype)
            for place in missing.tolist():
                self._cache.write(slots[place], records[place])
        x = send(outputs, self.ranks.device).float()
        return x.movedim(-1, 1) if x.ndim == 4 else x

    def mix(self, x: Tensor, labels: Tensor, mixer: Mixer, plan: Plan) -> tuple[Tensor, Tensor]:
        """Mix outputs as if the grid were an image. A class token is blended as its label is."""
        prefix = self.chain.prefix_tokens
        if prefix is None:
            return mixer.apply(x, labels, plan)
        grid = x[:, prefix:].contiguous().unflatten(1, self.grid).movedim(-1, 1)
        grid, target = mixer.apply(grid, labels, plan)
        shares = upload(plan.shares(), x.device, torch.float32).view(-1, 1, 1)
        first = x[:, :prefix]
        first = first.lerp(gather(first, upload(plan.partners, x.device)), shares)
        return torch.cat([first, grid.movedim(1, -1).flatten(1, 2)], 1), target

    def _run(self, images: Tensor) -> Tensor:
        """The output, with its channels last."""
        exact = torch.autocast(images.device.type, enabled=False)
        with torch.no_grad(), exact, self.ranks.autocast(self.precision):
            x = self.chain.run_trunk(images)
        return x.movedim(1, -1) if x.ndim == 4 else x


def _bytes(values: Tensor) -> list[memoryview]:
    """The memory of each row of a contiguous tensor."""
    return [row.data for row in values.flatten(1).view(torch.uint8).numpy()]
