"""Small datasets of sounds, made on the spot."""

import numpy as np
import soundfile

PITCHES = {"low": 300, "middle": 900, "high": 2000}


def tone(hertz, rate=8000, seconds=0.4, rng=None):
    """A note that swells and fades."""
    times = np.arange(round(rate * seconds)) / rate
    wave = 0.4 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))
    return wave + (rng.normal(0, 0.02, len(times)) if rng else 0)


def write_tones(folder, count=30):
    """In every format, and at several rates and lengths."""
    rng = np.random.default_rng(0)
    for name, hertz in PITCHES.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            rate, suffix = (
                (8000, 16_000, 44_100)[index % 3],
                ("wav", "flac", "ogg", "mp3")[index % 4],
            )
            wave = tone(hertz * rng.uniform(0.9, 1.1), rate, rng.uniform(0.3, 0.6), rng)
            soundfile.write(folder / name / f"s{index // 2}_nohash_{index}.{suffix}", wave, rate)
    return folder
