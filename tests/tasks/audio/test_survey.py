import numpy as np
import pytest

from mixcore.data.importer import import_dataset
from mixcore.data.sound import decode_sound
from mixcore.data.store import Store
from support.recordings import encoded, saved, sine


def imported(folder, **classes):
    """The clip and the notes of a dataset with these files in each class."""
    for name, files in classes.items():
        (folder / "in" / name).mkdir(parents=True)
        for index, data in enumerate(files):
            (folder / "in" / name / f"{index}.wav").write_bytes(data)
    found = import_dataset("d", folder / "in", [folder], folder / "store")
    return Store(folder / "store").manifest.clip, "\n".join(found["report"]["notes"])


def call(hertz, rate, seconds=0.5):
    """A brief, faint call over hum and hiss."""
    wave = sine(120, rate, seconds, 0.5)
    wave += np.random.default_rng(hertz).normal(0, 0.003, len(wave))
    chirp = sine(hertz, rate, 0.05, 0.03)
    wave[rate // 5 :][: len(chirp)] += chirp * np.hanning(len(chirp))
    return saved(wave, rate)


@pytest.mark.parametrize(
    ("hertz", "rate", "expected"),
    [
        (3000, 8000, 8000),
        (3000, 44_100, 16_000),
        (9500, 44_100, 24_000),
        (19_000, 44_100, 44_100),
        (55_000, 384_000, 192_000),
    ],
)
def test_the_rate_follows_the_signal_and_not_the_hiss(tmp_path, hertz, rate, expected):
    clip, notes = imported(tmp_path, a=[call(hertz, rate)] * 2, b=[call(1000, rate)] * 2)
    assert (clip.rate, notes) == (expected, "")


def test_a_bang_does_not_hide_a_high_call(tmp_path):
    bang = np.random.default_rng(0).normal(0, 0.25, 5000)
    data = saved(np.r_[bang, sine(14_000, 48_000, 1, 0.02)], 48_000)
    assert imported(tmp_path, a=[data] * 2, b=[data] * 2)[0].rate >= 32_000


def test_a_rare_class_keeps_its_band_and_its_length(tmp_path):
    clip, _ = imported(tmp_path, a=[call(900, 48_000)] * 60, b=[call(13_000, 48_000, 14)] * 2)
    assert (clip.rate, clip.seconds) == (32_000, 14)


def test_very_quiet_recordings_are_amplified_in_full(tmp_path):
    a, b = (saved(sine(hertz, 8000, 1, 3e-6), subtype="FLOAT") for hertz in (300, 800))
    clip, _ = imported(tmp_path, a=[a, a], b=[b, b])
    assert np.abs(decode_sound(a, clip)).max() == 32767


def test_whatever_is_cut_away_is_counted(tmp_path):
    wave, usual = sine(400, 16_000, 0.5), [call(900, 16_000)] * 40
    odd = [
        call(900, 16_000, 5),
        call(15_000, 48_000),
        saved(np.c_[wave, -wave], 16_000),
        saved(np.c_[wave, 0 * wave], 16_000),
        encoded(wave, 16_000, "matroska", "flac", tracks=2),
        encoded(wave, 16_000, "flac", "flac")[:-20],
        saved(0 * wave, 16_000),
    ]
    _, notes = imported(tmp_path, a=odd + usual, b=usual)
    assert notes.splitlines() == [
        "Sounds over 0.5 s (clip_seconds), which are cut to their loudest part: 1, "
        "such as a/0.wav.",
        "Sounds that lose what they hold above 8,000 Hz (half of sample_rate): 1, such as a/1.wav.",
        "Sounds whose channels differ, and are mixed to one: 2, such as a/2.wav, a/3.wav.",
        "Sounds with a channel that is inverted, since it would cancel another: 1, "
        "such as a/2.wav.",
        "Files with several tracks, of which only the first is read: 1, such as a/4.wav.",
        "Sounds with a damaged part, which is left out: 1, such as a/5.wav.",
        "Sounds that are silent: 1, such as a/6.wav.",
    ]
