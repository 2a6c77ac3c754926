"""Sound files as recorders and ffmpeg write them."""

from io import BytesIO

import av
import numpy as np
import soundfile


class Pipe:
    """A writer cannot seek back in it, so a header never learns the length."""

    def __init__(self, file):
        self.write = file.write


def saved(wave, rate=8000, format="WAV", subtype=None):
    soundfile.write(file := BytesIO(), wave, rate, subtype, format=format)
    return file.getvalue()


def encoded(wave, rate, format, codec, piped=False, tracks=1, video=False, **options):
    """`wave` has one dimension, or a column for each channel."""
    rows = np.ascontiguousarray(np.atleast_2d(wave.T), np.float32)
    layout, file = {1: "mono", 2: "stereo", 8: "7.1"}[len(rows)], BytesIO()
    with av.open(Pipe(file) if piped else file, "w", format, container_options=options) as out:
        streams = [out.add_stream(codec, rate, layout=layout) for _ in range(tracks)]
        for stream in streams:
            stream.codec_context.bit_rate = 48_000 * len(rows)
        if video:
            film = out.add_stream("libvpx", 1, width=16, height=16)
            out.mux(film.encode(av.VideoFrame(16, 16, "yuv420p")) + film.encode())
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(rows, "fltp", layout)
            frame.rate, frame.pts = rate, 0
            out.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def sine(hertz, rate, seconds, level=0.3):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)
