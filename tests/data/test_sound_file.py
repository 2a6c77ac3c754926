import numpy as np
import pytest

from mixcore.data import sound_file
from mixcore.data.sound_file import has_more_values, read
from support.recordings import encoded, saved, sine

RATE = 48_000


@pytest.mark.parametrize(
    ("format", "codec", "piped"),
    [
        ("ipod", "aac", False),
        ("ipod", "alac", False),
        ("adts", "aac", True),
        ("webm", "libopus", True),
        ("asf", "wmav2", False),
        ("mp3", "libmp3lame", True),
        ("flac", "flac", True),
        ("wav", "pcm_s24le", True),
    ],
)
def test_what_recorders_write_is_read_to_its_end(format, codec, piped):
    wave = np.c_[sine(500, RATE, 3), sine(1500, RATE, 3)]
    sound = read(encoded(wave, RATE, format, codec, piped))
    seconds = len(sound.channels) / sound.rate
    assert seconds == pytest.approx(3, abs=0.05)
    pitches = np.abs(np.fft.rfft(sound.channels, axis=0)).argmax(0) / seconds
    assert pitches == pytest.approx([500, 1500], abs=2)
    assert sound.channels.std() == pytest.approx(wave.std(), rel=0.1)


def test_amr_is_read():
    sound = read(b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 75)
    assert (len(sound.channels), sound.rate) == (12_000, 8000)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("WAV", f"PCM_{it}") for it in ("U8", 16, 24, 32)]
    + [("WAV", "DOUBLE"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("AIFF", "PCM_S8")],
)
def test_lossless_files_give_their_exact_values(format, subtype):
    wave = np.random.default_rng(0).integers(-128, 128, (5000, 3)) / 128
    np.testing.assert_array_equal(read(saved(wave, 8000, format, subtype)).channels, wave)


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "W64"])
def test_a_quiet_hum_is_not_taken_for_mpeg_frames(format):
    for hertz in (100, 250, 500):
        for level in range(1, 200, 2):
            wave = (sine(hertz, 8000, 0.5, level) - 1).astype(np.int16)
            sound = read(saved(wave, format=format))
            assert sound.rate == 8000
            np.testing.assert_array_equal(sound.channels, wave[:, None] / 32768)


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile real.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(script, tmp_path, monkeypatch):
    (tmp_path / "real.wav").write_bytes(saved(sine(440, 8000, 1)))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="not a sound in a supported format"):
        read(script.encode())


def test_a_container_that_is_not_listed_is_refused():
    with pytest.raises(OSError, match="not a sound in a supported format"):
        read(encoded(sine(440, RATE, 1), RATE, "nut", "flac"))


def test_each_refusal_names_its_cause():
    wave = sine(440, RATE, 1)
    two_rates = (encoded(wave, rate, "adts", "aac") for rate in (RATE, 24_000))
    for cause, data in {
        "empty": b"",
        "no samples": saved(np.zeros(0)),
        "not numbers": saved(np.full(99, np.nan), subtype="FLOAT"),
        "over 30 minutes": saved(np.zeros(18_010), rate=10),
        "a video": encoded(wave, RATE, "webm", "libopus", video=True),
        "changes its rate": b"".join(two_rates),
    }.items():
        with pytest.raises(OSError, match=cause):
            read(data)


def test_values_are_counted_as_they_are_decoded(monkeypatch):
    data = encoded(np.zeros((RATE, 2)), RATE, "flac", "flac", piped=True)
    assert [has_more_values(data, 2 * RATE - less) for less in (0, 1)] == [False, True]
    monkeypatch.setattr(sound_file, "MAX_VALUES", RATE)
    with pytest.raises(OSError, match="over 48,000 values"):
        read(data)
