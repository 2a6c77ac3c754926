"""Log-mel spectrograms of whole batches, computed on their device."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from mixcore.data.decode import Pixels
from mixcore.data.sound import decode_sound
from mixcore.devices import upload
from mixcore.schemas.dataset import Clip

WINDOW_SECONDS = 0.032
LOWEST_HERTZ = 20
DECIBELS = 80
"""The range from black to white, where white is a sine wave at full scale."""


class LogMel(nn.Module):
    """From (N, length) int16 waves to (N, size, size, 3) grey values in 0 to 255.

    There are as many mel bands, the lowest at the bottom, as there are frames.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, clip: Clip, size: int) -> None:
        super().__init__()
        self.hop = -(-clip.length // size)
        # A window covers its hop, and has bins enough for the narrowest band.
        width = max(round(WINDOW_SECONDS * clip.rate), self.hop * 3 // 2)
        self.points = 1 << (max(width, 4 * size) - 1).bit_length()
        spare = (size - 1) * self.hop + self.points - clip.length
        self.margins = spare // 2, spare - spare // 2
        window = torch.hann_window(width)
        before = (self.points - width) // 2
        window = F.pad(window, (before, self.points - width - before)) * (2 / 32768 / window.sum())
        self.register_buffer("window", window)
        self.register_buffer("filters", torch.tensor(_mel_filters(clip.rate, self.points, size)))

    def forward(self, waves: Tensor) -> Tensor:
        with torch.autocast("cpu" if waves.is_meta else waves.device.type, enabled=False):
            padded = F.pad(waves.float(), self.margins)
            frames = padded.unfold(1, self.points, self.hop) * self.window
            real, imaginary = torch.view_as_real(torch.fft.rfft(frames)).unbind(-1)
            power = self.filters @ torch.addcmul(real * real, imaginary, imaginary).mT
            grey = (power + 10 ** (-DECIBELS / 10)).log10() * (2550 / DECIBELS) + 255
        return grey.clamp(0, 255).unsqueeze(-1).expand(-1, -1, -1, 3)


def delay(waves: Tensor, offsets: NDArray[np.int64]) -> Tensor:
    """Move each wave in time, into silence."""
    reach = int(np.abs(offsets).max())
    starts = upload(np.stack([np.arange(len(waves)), reach - offsets]), waves.device)
    return F.pad(waves, (reach, reach)).unfold(1, waves.shape[1], 1)[starts[0], starts[1]]


def picture(data: bytes, clip: Clip, size: int) -> Pixels:
    wave = torch.from_numpy(decode_sound(data, clip))
    pixels: Pixels = LogMel(clip, size)(wave[None])[0].byte().contiguous().numpy()
    return pixels


def _mel_filters(rate: int, points: int, bands: int) -> NDArray[np.float32]:
    """Triangles that are equally wide on HTK's mel scale, the highest first."""
    mels = np.log1p(np.fft.rfftfreq(points, 1 / rate) / 700)
    centres, step = np.linspace(mels[-1], np.log1p(LOWEST_HERTZ / 700), bands + 2, retstep=True)
    return np.asarray((1 - np.abs((mels - centres[1:-1, None]) / step)).clip(0), np.float32)
