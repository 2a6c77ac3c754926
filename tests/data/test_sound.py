import numpy as np
import pytest

from mixcore.data import caches
from mixcore.data.sound import decode_sound
from mixcore.schemas.dataset import Clip
from support.recordings import saved, sine

CLIP = Clip(version=2, rate=8000, seconds=4)
OLD = Clip(rate=8000, seconds=4)


def share(wave, hertz):
    """The share of a clip's energy that lies near a frequency."""
    power = np.abs(np.fft.rfft(wave)) ** 2
    return power[np.abs(np.fft.rfftfreq(len(wave), 1 / 8000) - hertz) < 20].sum() / power.sum()


@pytest.mark.parametrize("seed", range(20))
def test_no_gains_or_signs_of_channels_cancel_a_sound(seed):
    rng, wave = np.random.default_rng(seed), sine(700, 8000, 1)
    gains = rng.choice([-1, -0.5, 0, 0.5, 1], rng.integers(5))
    channels = wave[:, None] * np.r_[1, gains, -1 - gains.sum()] / 5
    channels += rng.uniform(-0.2, 0.2, channels.shape[1]) + rng.normal(0, 1e-3, channels.shape)
    found = decode_sound(saved(channels), CLIP)
    assert np.abs(found).max() == 32767
    assert share(found, 700) > 0.95


@pytest.mark.parametrize("start", [8, 21.3, 39.5])
def test_a_faint_call_is_kept_besides_a_louder_and_longer_rumble(start):
    wave = np.random.default_rng(0).normal(0, 1e-3, 40 * 8000) + sine(60, 8000, 40, 0.2)
    wave[: 3 * 8000] += sine(200, 8000, 3, 0.6)
    wave[round(start * 8000) :][:4000] += sine(3000, 8000, 0.5, 0.03)
    kept, lost = (share(decode_sound(saved(wave), it), 3000) for it in (CLIP, OLD))
    assert kept > 2e-4 > 100 * lost


def test_a_steady_sound_is_kept_rather_than_the_pause_in_it():
    wave = np.r_[np.zeros(5 * 8000), sine(900, 8000, 60)]
    found = decode_sound(saved(wave + np.random.default_rng(0).normal(0, 0.01, len(wave))), CLIP)
    assert found.std() > 15_000


def test_a_clip_of_the_first_version_averages_plainly_and_keeps_its_cache():
    wave = sine(700, 8000, 1)
    assert not decode_sound(saved(np.c_[wave, -wave], subtype="FLOAT"), OLD).any()
    assert caches.waves(OLD).name == "waves-8000-32000.bin" != caches.waves(CLIP).name
