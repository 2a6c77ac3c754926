import multiprocessing

import pytest

from mixcore.schemas.messages import REPORT_BYTES, Checkpointed, Ended
from mixcore_api.limits import WORKER_BODY_BYTES
from mixcore_worker.channel import ChildChannel, ChildControl, SupervisorChannel


def received(make_report):
    def child(connection):
        ChildChannel(connection, ChildControl(threads=1)).report(make_report())

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child, args=[theirs])
    process.start()
    channel = SupervisorChannel(ours)
    try:
        while ours.poll(30):
            if reports := channel.receive():
                return reports
    finally:
        process.kill()
    pytest.fail("Nothing was reported.")


def labels(length):
    return Ended(outcome="succeeded", result={"classes": ["x" * length] * 3000})


def test_a_large_result_arrives_whole():
    assert REPORT_BYTES < WORKER_BODY_BYTES
    assert received(lambda: labels(12_000)) == [labels(12_000)]


@pytest.mark.parametrize(
    ("make_report", "cause"),
    [
        (lambda: labels(24_000), "The result has 72,009,"),
        (lambda: Ended(outcome="succeeded", result={"a": object()}), "could not be written"),
        (
            lambda: Checkpointed.model_construct(file="../up"),
            "could not be read: checkpointed.file",
        ),
    ],
)
def test_a_report_that_could_never_reach_the_api_fails_its_attempt(make_report, cause):
    [ending] = received(make_report)
    assert ending.outcome == "failed"
    assert cause in ending.error
