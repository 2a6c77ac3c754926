import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from hypothesis import given, settings, strategies as st

from mixcore.data.importer import import_dataset
from mixcore.data.sound import decode_sound
from mixcore.data.store import Store
from mixcore.errors import DataError
from mixcore.schemas.dataset import Clip
from mixcore.tasks.audio.spectrogram import LogMel, delay, picture
from support.images import write_classes, write_files
from support.recordings import saved
from support.tones import PITCHES, tone, write_tones

CLIP = Clip(rate=8000, seconds=0.5)


def load(path, name="store"):
    return import_dataset("d", path, [path.parent], path.parent / name)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    rate=st.sampled_from([8000, 11_025, 16_000, 44_100, 96_000]),
    subtype=st.sampled_from(["PCM_16", "PCM_24", "PCM_32", "FLOAT"]),
    channels=st.integers(1, 6),
    gain=st.floats(0.1, 2),
)
def test_rate_depth_channels_and_loudness_do_not_change_the_wave(rate, subtype, channels, gain):
    wave = np.repeat(gain * tone(440, rate)[:, None], channels, 1)
    found = decode_sound(saved(wave, rate, subtype=subtype), CLIP)
    np.testing.assert_allclose(found, decode_sound(saved(tone(440)), CLIP), atol=100)


@pytest.mark.parametrize("before", [0, 0.05, 3])
def test_a_word_is_found_wherever_it_lies_in_a_long_recording(before):
    wave = np.pad(tone(440), (round(8000 * before), 9000))
    energy = decode_sound(saved(wave), CLIP).astype(float) ** 2
    whole = (decode_sound(saved(tone(440)), CLIP).astype(float) ** 2).sum()
    assert energy.sum() == pytest.approx(whole, rel=0.01)


@pytest.mark.parametrize("size", [8, 32, 100, 224])
def test_a_tone_is_a_line_at_its_place_on_the_mel_scale(size):
    mels = np.log1p(np.array([20, 1000, 4000]) / 700)
    expected = (size + 1) * (mels[2] - mels[1]) / (mels[2] - mels[0]) - 1
    pixels = picture(saved(tone(1000)), CLIP, size)
    assert pixels.shape == (size, size, 3)
    assert pixels[:, size // 2, 0].argmax() == pytest.approx(expected, abs=1)
    assert (LogMel(CLIP, size).filters.sum(1) > 0).all()


def test_a_delay_moves_each_wave_into_silence():
    moved = delay(torch.tensor([[1, 2, 3], [4, 5, 6]]), np.array([1, -2]))
    assert moved.tolist() == [[0, 1, 2], [6, 0, 0]]


def test_folders_a_label_file_and_parquet_give_the_same_dataset(tmp_path):
    named = sorted(write_tones(tmp_path / "folders", 4).glob("*/*"))
    # Parquet has no names to tell speakers by.
    files = [path.rename(path.with_name(path.name.replace("_nohash", ""))) for path in named]
    (tmp_path / "flat").mkdir()
    for path in files:
        shutil.copy(path, tmp_path / "flat" / f"{path.parent.name}-{path.name}")
    lines = [f"{path.parent.name}-{path.stem};{path.parent.name}" for path in files]
    (tmp_path / "flat" / "labels.csv").write_text("\n".join(["fname;label", *lines]))
    columns = {"audio": [{"bytes": path.read_bytes()} for path in files]}
    columns["label"] = [path.parent.name for path in files]
    pq.write_table(pa.table(columns), tmp_path / "train.parquet")
    found = [
        load(tmp_path / name, f"{name}-store") for name in ("folders", "flat", "train.parquet")
    ]
    assert {(it["task"], it["fingerprint"]) for it in found} == {
        ("speech", found[0]["fingerprint"])
    }
    assert found[0]["report"]["counts"] == {"train": dict.fromkeys(PITCHES, 4)}


def test_speech_commands_are_split_by_their_lists_and_their_noise_is_no_class(tmp_path):
    top = write_tones(tmp_path / "commands", 8)
    (top / "_background_noise_").mkdir()
    soundfile.write(top / "_background_noise_" / "tap.wav", tone(50, seconds=9), 8000)
    (top / "validation_list.txt").write_text("low/s0_nohash_0.wav\r\n\r\nhigh\\s0_nohash_1.flac\n")
    (top / "testing_list.txt").write_text("\ufefflow/s1_nohash_2.ogg\nlow/gone.wav\n")
    found = load(top)
    assert found["classes"] == sorted(PITCHES)
    assert found["splits"] == {"train": 21, "val": 2, "test": 1}
    assert found["report"]["missing_names"] == ["'low/gone.wav' (testing_list.txt, line 2)"]
    (top / "validation_list.txt").write_text("s0_nohash_0")
    (top / "testing_list.txt").unlink()
    with pytest.raises(DataError, match=r"line 1: .s0_nohash_0. could be high/"):
        load(top, "again")


def test_lists_of_splits_with_no_sounds_to_split(tmp_path):
    top = write_files(tmp_path / "commands", {"low/0.sph": "", "testing_list.txt": "low/0.sph"})
    with pytest.raises(DataError, match="there are none"):
        load(top)


def test_bad_sounds_are_named_and_lossless_copies_are_found(tmp_path):
    top = write_tones(tmp_path / "tones", 8)
    wave, rate = soundfile.read(top / "low" / "s0_nohash_0.wav", dtype="int16")
    soundfile.write(top / "high" / "copy.flac", wave, rate)
    (top / "low" / "empty.wav").write_bytes(saved(np.zeros(0)))
    (top / "low" / "phone.m4a").write_bytes(b"\0\0\0 ftypM4A ")
    (top / "low" / "days.wav").write_bytes(saved(np.zeros(2000), rate=1))
    report = load(top)["report"]
    assert sorted(report["unreadable"]) == ["low/days.wav", "low/empty.wav", "low/phone.m4a"]
    assert report["duplicates"]["conflicting_labels"] == 1
    assert Store(tmp_path / "store").manifest.clip.seconds == 0.6


def test_a_stray_image_among_sounds_is_skipped(tmp_path):
    top = write_files(write_tones(tmp_path / "tones", 3), {"low/cover": None, "low/0.png": None})
    assert load(top)["report"]["skipped_names"] == ["low/0.png", "low/cover"]


def test_a_stray_sound_among_images_is_skipped(tmp_path):
    top = write_classes(tmp_path / "images", {"a": 3, "b": 3})
    soundfile.write(top / "a" / "0.wav", tone(440), 8000)
    found = load(top)
    assert (found["task"], found["report"]["skipped_names"]) == ("classification", ["a/0.wav"])
