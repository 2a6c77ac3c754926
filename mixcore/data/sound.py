"""Decodes a sound file to a waveform."""

from io import BytesIO

import numpy as np
from numpy.typing import NDArray

from mixcore.schemas.dataset import Clip

Wave = NDArray[np.int16]

FORMATS = ("WAV", "FLAC", "OGG", "MP3", "AIFF")
SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"}
# Sounds that cannot be read are named as such, not skipped like clutter.
SUFFIXES |= {".aac", ".amr", ".m4a", ".wma"}
MAX_VALUES = 200_000_000
MAX_SECONDS = 1800
MAX_GAIN = 100
"""Every clip is scaled to the same peak, unless that would only make silence loud."""


def read(data: bytes) -> tuple[NDArray[np.float32], int]:
    """The waveform, as the mean of the channels, and its sample rate."""
    import soundfile

    try:
        with soundfile.SoundFile(BytesIO(data)) as file:
            rate = file.samplerate
            if file.frames * file.channels > MAX_VALUES or file.frames > MAX_SECONDS * rate:
                raise OSError("the sound is over 30 minutes, or 200 million values")
            channels = file.read(dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".") if data else "the file is empty"
        raise OSError(f"not a sound in a supported format: {reason}") from None
    if not len(channels) or not np.isfinite(channels).all():
        raise OSError("the sound has no samples, or some that are not numbers")
    return channels.mean(1), rate


def decode_sound(data: bytes, clip: Clip) -> Wave:
    """One clip: a short sound is centred in silence, and a long one cut to its loudest part."""
    import soxr

    wave, rate = read(data)
    if rate != clip.rate:
        wave = soxr.resample(wave, rate, clip.rate)
    # A constant offset would click where the silence begins.
    wave = wave - wave.sum() / max(len(wave), 1)
    spare = len(wave) - clip.length
    if spare > 0:
        energy = np.square(wave, dtype=np.float64).cumsum()
        loudness = energy[clip.length :] - energy[:spare]
        # Where the sound fits with room to spare, many windows tie. The middle one centres it.
        best = np.flatnonzero(loudness >= 0.999 * loudness.max())
        wave = wave[best[len(best) // 2] + 1 :][: clip.length]
    else:
        wave = np.pad(wave, (-spare // 2, -spare - -spare // 2))
    scaled: Wave = (wave * (32767 / max(np.abs(wave).max(), 1 / MAX_GAIN))).round().astype(np.int16)
    return scaled
