"""Decodes the bytes of a sound file to its channels, with PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

FORMATS = ("WAV", "FLAC", "OGG", "MP3", "M4A", "AAC", "WebM", "AMR", "WMA", "AIFF", "AU", "CAF")
SUFFIXES = {".wav", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".3ga"}
SUFFIXES |= {".webm", ".weba", ".mka", ".amr", ".wma", ".aif", ".aiff", ".aifc", ".au", ".caf"}
MAX_VALUES = 200_000_000
MAX_SECONDS = 1800
MAX_DAMAGE = 0.1
"""The share of a file's packets that may fail to decode, besides one that is cut short."""

_OPTIONS = {
    # FFmpeg also reads playlists and scripts, which name other files and addresses.
    "format_whitelist": "wav,w64,flac,ogg,mp3,mov,aac,matroska,amr,asf,aiff,au,caf,nistsphere",
    "protocol_whitelist": "none",
    # Opening a file would otherwise decode some of every stream, pictures included.
    "codec_whitelist": "none",
    # Searching a WAV's samples for a disguised codec takes longer than decoding them.
    "max_probe_packets": "1",
}
_PCM_TAG = "\1\0\0\0"


class Sound(NamedTuple):
    channels: NDArray[np.float32]
    """Of shape (samples, channels), with full scale at 1."""
    rate: int
    tracks: int
    """How many the file has. The first is read."""
    damaged: bool
    """Whether packets were left out because they do not decode."""


def read(data: bytes) -> Sound:
    """Decode a file to its end, whatever length its header states."""
    parts: list[NDArray[Any]] = []
    samples = failures = rate = count = 0
    with _open(data) as file:
        tracks = len(file.streams.audio)
        for frame in _frames(file):
            if frame is None:
                failures += 1
                continue
            if parts and (rate, count) != (frame.rate, frame.layout.nb_channels):
                raise OSError("the sound changes its rate or its channels midway. Convert it")
            rate, count = frame.rate, frame.layout.nb_channels
            samples += frame.samples
            if samples > MAX_SECONDS * rate:
                raise OSError(f"the sound is over {MAX_SECONDS // 60} minutes long. Split it")
            if samples * count > MAX_VALUES:
                raise OSError(f"the sound has over {MAX_VALUES:,} values in all. Split it")
            values = frame.to_ndarray()
            parts.append(values.T if frame.format.is_planar else values.reshape(-1, count))
    if failures > bool(parts) + MAX_DAMAGE * len(parts):
        raise OSError(f"the sound is damaged: {failures:,} of its packets do not decode")
    if not samples:
        raise OSError("the sound has no samples")
    return Sound(_joined(parts, samples), rate, tracks, failures > 0)


def has_more_values(data: bytes, limit: int) -> bool:
    """Whether a file decodes to more values than `limit`, found without keeping them."""
    with _open(data) as file:
        sizes = (it.samples * it.layout.nb_channels for it in _frames(file) if it is not None)
        return any(total > limit for total in accumulate(sizes))


def _open(data: bytes, **options: str) -> InputContainer:
    import av

    if not data:
        raise OSError("the file is empty")
    # Guessing the format is a third of the time that a short WAV takes.
    format = "wav" if data[:4] + data[8:12] == b"RIFFWAVE" else None
    try:
        file = av.open(BytesIO(data), "r", format, container_options=_OPTIONS | options)
    except av.FFmpegError:
        raise OSError(
            f"not a sound in a supported format ({', '.join(FORMATS)}), or its header is damaged"
        ) from None
    if not options and any(map(_is_mistaken, file.streams.audio)):
        file.close()
        return _open(data, fflags="+noparse+nofillin")  # This keeps the header's rate and channels.
    return file


def _is_mistaken(track: AudioStream) -> bool:
    """Whether FFmpeg took a WAV's 16-bit samples for another codec, as it does a quiet hum."""
    codec = track.codec_context
    if codec is None or track.container.format.name not in ("wav", "w64"):
        return False
    return not codec.name.startswith("pcm_") and codec.codec_tag == _PCM_TAG


def _frames(file: InputContainer) -> Iterator[AudioFrame | None]:
    """The frames of the first track, with None for each packet that does not decode."""
    import av

    streams = file.streams
    if any(av.stream.Disposition.attached_pic not in it.disposition for it in streams.video):
        raise OSError("the file is a video. Save its sound as a file of its own")
    if not streams.audio or streams.audio[0].codec_context is None:
        raise OSError("the file has no sound in a supported codec")
    track = streams.audio[0]
    decoder = track.codec_context
    if _is_mistaken(track):
        stated, decoder = decoder, av.CodecContext.create("pcm_s16le", "r")
        decoder.sample_rate, decoder.layout = stated.sample_rate, stated.layout
    decoder.thread_count = 1
    try:
        for packet in file.demux(track):
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                yield None
    except av.FFmpegError as error:
        raise OSError(f"the sound is damaged: {error.strerror}") from None


def _joined(parts: list[NDArray[Any]], samples: int) -> NDArray[np.float32]:
    kind = parts[0].dtype
    channels = np.concatenate(parts, out=np.empty((samples, parts[0].shape[1]), np.float32))
    if kind.kind == "u":
        channels -= 128
    if kind.kind != "f":
        channels *= 2.0 ** (1 - 8 * kind.itemsize)
    elif not np.isfinite(channels).all():
        raise OSError("the sound has samples that are not numbers")
    return channels
