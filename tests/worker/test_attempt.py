"""Real child processes, which are busy, stopped, hung or killed."""

import ctypes
import json
import math
import multiprocessing
import os
import re
import signal
import threading
import time

import pytest

from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import Assignment, Ended, Import
from mixcore_worker import attempt as attempts, usage
from mixcore_worker.channel import ChildChannel, ChildControl
from mixcore_worker.usage import MemoryKills

STALL_SECONDS = 1.5


@pytest.fixture
def counter(tmp_path):
    """Stands in for a control group's `memory.events`."""
    (file := tmp_path / "memory.events").write_text("oom 9\noom_kill 3\n")
    return file


@pytest.fixture
def ending_of(tmp_path, monkeypatch, counter):
    kills = MemoryKills([tmp_path / "no-such-counter", counter])

    def run(behave):
        def child(connection):
            behave(channel := ChildChannel(connection, ChildControl(threads=1)))
            channel.report(Ended(outcome="succeeded"))

        def start_child(*_):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=child, args=[theirs])
            with theirs:
                process.start()
            return process, ours

        monkeypatch.setattr(attempts, "start_child", start_child)
        assignment = Assignment(id="a", attempt=1, work=Import(name="a", path=None, roots=[]))
        settings = Settings(home=tmp_path, stall_seconds=STALL_SECONDS)
        attempt = attempts.Attempt(assignment, settings, lambda: None, kills)
        attempt.start([], threads=1)
        deadline = time.monotonic() + 60
        while not attempt.ended and time.monotonic() < deadline:
            attempt.poll(threads=1)
            time.sleep(0.05)
        attempt.end(Ended(outcome="interrupted"))
        return attempt.holding().reports[-1]

    run.kills = kills
    return run


def hold_the_gil(seconds):
    """Compute inside one call, as the JSON parser does, until a timer's signal."""

    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with pytest.raises(TimeoutError):
        re.match("(a+)+b", "a" * 99)


def test_a_child_that_computes_without_a_word_is_left_alone(ending_of):
    def busy(channel):
        channel.expect_progress(0.1)
        channel.expect_progress(math.inf)
        hold_the_gil(3 * STALL_SECONDS)

    assert ending_of(busy).outcome == "succeeded"


@pytest.mark.faults
def test_parsing_a_large_coco_file_is_no_hang(ending_of):
    box = b'{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1.5, 2.5, 3.5, 4.5]},'
    assert ending_of(lambda _: json.loads(b"[%b0]" % (box * 3_000_000))).outcome == "succeeded"


def stopped(channel):
    os.kill(os.getpid(), signal.SIGSTOP)


def deadlocked_with_the_gil(channel):
    ctypes.PyDLL(None).sleep(100)


def waiting_for_ever(channel):
    channel.expect_progress(0.1)
    threading.Event().wait()


def spinning_with_the_gil(channel):
    channel.expect_progress(0.1)
    hold_the_gil(100)


@pytest.mark.parametrize(
    "behave", [stopped, deadlocked_with_the_gil, waiting_for_ever, spinning_with_the_gil]
)
def test_a_stopped_or_hung_child_is_killed(ending_of, behave):
    assert ending_of(behave) == Ended(outcome="fault", error="The importer stopped responding.")


def die(channel):
    os.kill(os.getpid(), signal.SIGKILL)


def test_only_a_kill_that_the_kernel_counted_is_for_memory(ending_of, counter):
    assert ending_of(die).outcome == "fault"
    counter.write_text("oom 10\noom_kill 4\n")
    assert ending_of(lambda _: os._exit(1)).outcome == "fault"
    assert ending_of(die).outcome == "out_of_memory"
    assert ending_of(die).outcome == "fault"


def test_an_old_kill_for_memory_explains_nothing(ending_of, counter, monkeypatch):
    monkeypatch.setattr(usage, "KILL_SECONDS", 0.1)
    counter.write_text("oom_kill 4\n")
    time.sleep(usage.WINDOW_SECONDS)
    ending_of.kills.watch()
    time.sleep(0.2)
    assert ending_of(die).outcome == "fault"
