import multiprocessing
import threading
import time

from mixcore.reports import Checkpointed
from mixcore_worker import channel
from mixcore_worker.channel import Channel, Tether, Wishes


def hang(connection):
    channel.PULSE_SECONDS = 0.01
    tether = Tether(connection, Wishes(threads=1))
    tether.expect_progress(0.3)
    tether.report(Checkpointed(file="last"))
    threading.Event().wait()


def test_a_hung_child_falls_silent():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=hang, args=[theirs])
    process.start()
    try:
        end, heard, deadline = Channel(ours), [], time.monotonic() + 10
        while ours.poll(1):
            assert time.monotonic() < deadline
            heard += end.receive()
        assert heard == [Checkpointed(file="last")]
        assert process.is_alive()
    finally:
        process.kill()
