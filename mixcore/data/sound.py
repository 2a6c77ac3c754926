"""Gives a sound the shape of a clip: one channel, one rate, one length and one peak."""

import numpy as np
from numpy.typing import NDArray

from mixcore.data.sound_file import read
from mixcore.schemas.dataset import Clip

Wave = NDArray[np.int16]
Floats = NDArray[np.float32]

WORD_SECONDS = 2
"""A clip up to this long holds one event, so it is never put together from pieces."""
PIECES = 16
FADE = 128
"""The samples on each side of a join between pieces that fade, so that it does not click."""
POINTS, BANDS = 512, 64
_WINDOW = np.hanning(POINTS).astype(np.float32)


def decode_sound(data: bytes, clip: Clip) -> Wave:
    """One clip: a short sound is centred in silence, and a long one shortened."""
    import soxr

    sound = read(data)
    wave = sound.channels.mean(1) if clip.version == 1 else downmix(sound.channels)[0]
    if sound.rate != clip.rate:
        wave = soxr.resample(wave, sound.rate, clip.rate)
    # A constant offset would click where the silence begins.
    wave = wave - wave.sum() / max(len(wave), 1)
    if len(wave) > clip.length:
        wave = (_salient_pieces if in_pieces(clip) else _loudest_part)(wave, clip.length)
    spare = clip.length - len(wave)
    wave = np.pad(wave, (spare // 2, spare - spare // 2))
    peak = max(np.abs(wave).max(), 1 / clip.max_gain)
    scaled: Wave = (wave * (32767 / peak)).round().astype(np.int16)
    return scaled


def in_pieces(clip: Clip) -> bool:
    """Whether a long sound keeps its most salient pieces, or else its loudest part."""
    return clip.version > 1 and clip.seconds > WORD_SECONDS


def downmix(channels: Floats) -> tuple[Floats, bool]:
    """The mean of the channels that sound, with those that oppose the loudest inverted.

    Also returns whether their plain mean would have cancelled over half of its power.
    """
    if channels.shape[1] == 1:
        return channels[:, 0], False
    rows = channels.T.copy()
    rows -= rows.mean(1, keepdims=True)
    powers = np.einsum("ct,ct->c", rows, rows)
    signs = np.where(np.einsum("ct,t->c", rows, rows[powers.argmax()]) < 0, -1, 1)
    count = int(np.count_nonzero(powers)) or 1
    wave = np.einsum("ct,c->t", rows, (signs / count).astype(np.float32))
    return wave, bool(signs.min() < 0 and 2 * rows.sum(0).var() < count**2 * wave.var())


def band_peaks(waves: Floats) -> Floats:
    """For each wave, the highest power that each of `BANDS` equal bands reaches in any frame."""
    from scipy.fft import rfft

    if spare := -waves.shape[1] % POINTS:
        waves = np.pad(waves, ((0, 0), (0, spare)), "reflect")
    power = np.abs(rfft(waves.reshape(len(waves), -1, POINTS) * _WINDOW)[..., 1:]) ** 2
    peaks: Floats = power.max(1).reshape(len(waves), BANDS, -1).mean(2)
    return peaks


def _loudest_part(wave: Floats, length: int) -> Floats:
    energy = np.square(wave, dtype=np.float64).cumsum()
    loudness = energy[length:] - energy[:-length]
    # Where the sound fits with room to spare, many windows tie. The middle one centres it.
    best = np.flatnonzero(loudness >= 0.999 * loudness.max())
    return wave[best[len(best) // 2] + 1 :][:length]


def _salient_pieces(wave: Floats, length: int) -> Floats:
    """The pieces in which some band rises furthest above its background, in their order."""
    size = length // PIECES
    pieces = np.pad(wave, (0, -len(wave) % size), "reflect").reshape(-1, size)
    peaks = band_peaks(pieces).astype(np.float64)
    peaks += 1e-8 * peaks.max() + 1e-30
    rise = (peaks / np.quantile(peaks, 0.1, axis=0)).max(1)
    # Loudness counts a little, since a steady sound is its own background.
    kept = np.sort(np.argsort(-rise * peaks.sum(1) ** 0.25, kind="stable")[:PIECES])
    pieces, joins = pieces[kept], np.flatnonzero(np.diff(kept) > 1)
    fade = np.linspace(0, 1, min(FADE, size), dtype=np.float32)
    pieces[joins, -len(fade) :] *= fade[::-1]
    pieces[joins + 1, : len(fade)] *= fade
    return pieces.ravel()
