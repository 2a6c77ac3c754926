"""Measures a dataset's sounds, chooses the clip that keeps their signal, and says what it cuts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data import sound, sound_file
from mixcore.data.importer.sample_index import digest
from mixcore.data.store import Store
from mixcore.errors import DataError
from mixcore.schemas.dataset import Clip
from mixcore.schemas.job import MAX_CLIP_SECONDS, MAX_SAMPLE_RATE

RATES = (16_000, 24_000, 32_000, 48_000, 96_000, 192_000, 256_000, 384_000, MAX_SAMPLE_RATE)
PASSBAND = 0.45
"""The highest frequency that resampling keeps whole, as a share of the new rate."""
LONGEST_CLIP = 48_000 * MAX_CLIP_SECONDS
"""In samples. It bounds the memory of a batch at higher rates."""
WHOLE_SHARE = 0.95
"""The clip's rate and length are enough for this share of the sounds."""
ABOVE_NOISE, BELOW_LOUDEST = 4, 1e-4
"""A band holds signal if its power is above these multiples of the noise and the loudest band."""

FACTS = np.dtype(
    [
        ("hash", "u8"),  # Lossless copies share it, in any container.
        ("needed_rate", "i8"),
        ("seconds", "f8"),
        ("peak", "f8"),
        *((flag, "?") for flag in ("mixed", "opposed", "more_tracks", "damaged")),
    ]
)
Facts = NDArray[np.void]


def measure(data: bytes) -> tuple[Any, ...]:
    """One row of `FACTS`."""
    channels, rate, tracks, damaged = sound_file.read(data)
    wave, opposed = sound.downmix(channels)
    mixed = channels.shape[1] > 1 and (channels[:, 1:] != channels[:, :1]).any()
    sizes = _needed_rate(wave, rate), len(wave) / rate, (wave.max() - wave.min()) / 2
    return digest(wave.tobytes()), *sizes, mixed, opposed, tracks > 1, damaged


def choose_clip(facts: Facts, classes: NDArray[Any] | None) -> Clip:
    peaks = facts["peak"][facts["peak"] > 0]
    if not len(peaks):
        raise DataError("Every sound is silent. Check how they were recorded or converted.")
    rate = int(np.clip(_enough(facts["needed_rate"], classes, "higher"), 1000, MAX_SAMPLE_RATE))
    tenths = math.ceil(10 * _enough(facts["seconds"], classes, "linear"))
    return Clip(
        version=2,
        rate=rate,
        seconds=min(tenths, 10 * MAX_CLIP_SECONDS, 10 * LONGEST_CLIP // rate) / 10,
        max_gain=10 ** int(np.clip(np.ceil(-np.log10(np.median(peaks))), 2, 12)),
    )


def notes(facts: Facts, clip: Clip, store: Store) -> Iterator[str]:
    """A note for each way in which sounds lose something, with their number."""
    kept = "most salient pieces" if sound.in_pieces(clip) else "loudest part"
    losses = {
        f"Sounds over {clip.seconds:g} s (clip_seconds), which are cut to their {kept}": (
            np.round(facts["seconds"] * clip.rate) > clip.length
        ),
        f"Sounds that lose what they hold above {clip.rate // 2:,} Hz (half of sample_rate)": (
            facts["needed_rate"] > clip.rate
        ),
        "Sounds whose channels differ, and are mixed to one": facts["mixed"],
        "Sounds with a channel that is inverted, since it would cancel another": facts["opposed"],
        "Files with several tracks, of which only the first is read": facts["more_tracks"],
        "Sounds with a damaged part, which is left out": facts["damaged"],
        "Sounds that are silent": facts["peak"] == 0,
    }
    for what, affected in losses.items():
        if len(rows := np.flatnonzero(affected)):
            yield f"{what}: {len(rows):,}, such as {', '.join(store.names(rows[:3]))}."


def _needed_rate(wave: sound.Floats, rate: int) -> int:
    """The lowest of `RATES` that keeps every band with signal, or the sound's own if lower."""
    if rate <= RATES[0]:
        return rate
    # The noise is measured in the quietest part, so that one bang does not hide a call.
    count = min(len(wave) // (8 * sound.POINTS), 16) or 1
    parts = sound.band_peaks((wave - wave.mean())[len(wave) % count :].reshape(count, -1))
    peaks, noise = parts.max(0), np.sort(parts)[:, sound.BANDS // 10].min()
    bands = np.flatnonzero(peaks > max(ABOVE_NOISE * noise, BELOW_LOUDEST * peaks.max()))
    hertz = (bands.max(initial=0) + 1) / sound.BANDS * rate / 2
    return min([rate, *(it for it in RATES if hertz <= PASSBAND * it)])


def _enough(needs: NDArray[Any], classes: NDArray[Any] | None, method: Any) -> float:
    """What meets the needs of most sounds, and of half of those in each class, however rare."""
    enough = float(np.quantile(needs, WHOLE_SHARE, method=method))
    if classes is None:
        return enough
    _, starts, sizes = np.unique(np.sort(classes), return_index=True, return_counts=True)
    medians = needs[np.lexsort((needs, classes))][starts + (sizes - 1) // 2]
    return max(enough, float(medians.max()))
