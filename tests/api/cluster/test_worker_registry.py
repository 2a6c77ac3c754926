from mixcore.schemas.messages import RELEASE, WorkerInfo
from mixcore_api.cluster.worker_registry import WorkerRegistry

WORKER = WorkerInfo(
    id="w", host="h", kind="cpu", devices=["cpu"], release=RELEASE, shares_storage=True
)


class Clock:
    def __init__(self):
        self.now = 1000.0
        self.registry = WorkerRegistry(20, lambda: self.now)

    def run(self, seconds):
        for _ in range(2 * seconds):
            self.now += 0.5
            self.registry.tick()


def test_a_silent_worker_first_gets_no_work_and_then_is_gone():
    clock = Clock()
    clock.registry.record_heartbeat(WORKER)
    clock.run(19)
    assert (clock.registry.present(), clock.registry.available()) == ([WORKER], [])
    clock.run(2)
    assert clock.registry.is_gone("w")
    assert clock.registry.present() == []


def test_a_worker_from_before_a_restart_gets_a_whole_lease_to_be_heard():
    clock = Clock()
    clock.run(19)
    assert not clock.registry.is_gone("w")
    clock.run(2)
    assert clock.registry.is_gone("w")


def test_a_stall_of_the_api_is_not_held_against_workers():
    clock = Clock()
    clock.registry.record_heartbeat(WORKER)
    clock.now += 600
    clock.run(1)
    assert clock.registry.available() == [WORKER]
