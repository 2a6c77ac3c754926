import json

import pytest
from sqlalchemy import select

from mixcore_api.db.tables import EventRow, JobRow
from mixcore_api.scheduler.attempts import MAX_FAULTS


def steps(api, id):
    return [row["step"] for row in api.job(id, "/metrics")["steps"]]


def silence(api, worker):
    """Let a lease's worth of time pass without a heartbeat."""
    api.service.registry._uptime += api.settings.lease_seconds + 1
    api.dispatch()
    assert api.service.registry.is_gone(worker.info["id"])


def test_a_repeated_heartbeat_stores_nothing_twice_even_across_a_restart(api, worker):
    id = api.submit()
    run = worker.take(id)
    run.measure(1, 2, answer_lost=True)
    api.stop()
    api.start()
    assert run.measure(3) == "continue"
    assert steps(api, id) == [1, 2, 3]
    assert api.job(id)["attempt"] == 1


def test_a_heartbeat_with_nothing_new_writes_nothing(api, worker):
    models = [{"name": "fastnet"}]
    worker.take(api.submit())
    worker.beat(models=models)
    log = api.settings.home / "mixcore.db-wal"
    before = log.read_bytes()
    worker.beat()
    worker.beat(models=models)
    assert log.read_bytes() == before


def test_a_resumed_job_has_each_row_once_under_new_event_ids(api, worker):
    def ids():
        with api.service.database.read() as session:
            return set(session.scalars(select(EventRow.id).where(EventRow.step == 3)))

    id = api.submit()
    run = worker.take(id)
    run.start(lr=0.5)
    run.measure(1, 2, 3)
    first = ids()
    run.end("fault")
    run = worker.take(id, 2)
    assert (run.work["spec"]["lr"], run.work["spec"]["devices"]) == (0.5, 1)
    run.start(step=2)
    run.measure(3, 4)
    assert steps(api, id) == [1, 2, 3, 4]
    assert ids().isdisjoint(first)


def test_a_worker_that_comes_back_late_changes_nothing(api, worker):
    id = api.submit()
    stale = worker.take(id)
    silence(api, worker)
    assert api.state(id) == "queued"
    assert api.http.get("/readyz").status_code == 503
    api.worker("w2").take(id, 2).measure(1)
    assert stale.measure(1, 2, answer_lost=True) == "stop"
    assert stale.end() == "stop"
    assert (api.state(id), api.job(id)["attempt"], steps(api, id)) == ("running", 2, [1])


@pytest.mark.parametrize(("step", "stored"), [(7, [7]), (2**70, [])])
def test_a_lost_workers_last_reports_are_kept_unless_they_cannot_be(api, worker, step, stored):
    id = api.submit()
    run = worker.take(id)
    run.reports.append({"kind": "step", "step": step, "row": {"step": 7}})
    api.settings.files.unsent(id, 1, "w1").write_text(json.dumps(run.message()))
    silence(api, worker)
    assert (api.state(id), steps(api, id)) == ("queued", stored)


def test_only_the_leased_worker_can_claim_and_it_can_do_so_twice(api, worker):
    id = api.submit()
    assert worker.claim(id).json() == worker.claim(id).json()
    assert worker.claim(id, 2).status_code == api.worker("w2").claim(id).status_code == 409


def test_a_holding_that_disappears_is_a_fault(api, worker):
    id = api.submit()
    worker.beat()
    assert api.job(id)["attempt"] == 1
    worker.take(id)
    worker.held.clear()
    worker.beat()
    assert api.job(id)["attempt"] == 2


def test_a_lease_that_a_live_worker_never_claims_expires(api, worker):
    taken, id = worker.take(api.submit()), api.submit()
    for attempt in range(1, MAX_FAULTS + 2):
        assert api.job(id)["attempt"] == attempt
        for _ in range(2):
            api.service.registry._uptime += api.service.registry.claim_seconds / 2 + 0.1
            assert taken.send() == "continue"
        api.dispatch()
    assert "did not claim the work in 30 s" in api.job(id)["error"]


def test_work_with_no_batch_to_split_runs_out_of_memory_only_twice(api, worker):
    id = api.start_import("pets", path="pets")
    for attempt in (1, 2):
        worker.take(id, attempt).end("out_of_memory", error="The importer was killed.")
    assert "needs more memory" in api.http.get("/v1/datasets/pets").json()["error"]


def test_faults_in_a_row_end_the_job_but_a_new_checkpoint_starts_the_count_again(api, worker):
    id = api.submit()
    for attempt in range(1, 2 * MAX_FAULTS + 2):
        run = worker.take(id, attempt)
        if attempt > MAX_FAULTS:
            run.checkpoint(10)
        run.end("fault", error=f"Crash {attempt}.")
    assert api.state(id) == "failed"
    assert api.job(id)["error"].endswith(f"Crash {attempt}.")


def test_interruptions_are_not_faults(api, worker):
    id = api.submit()
    for attempt in range(1, MAX_FAULTS + 3):
        worker.take(id, attempt).end("interrupted")
    assert api.state(id) == "running"


def test_a_jobs_own_error_is_not_retried(api, worker):
    id = api.submit()
    worker.take(id).end("failed", error="The loss is NaN.")
    assert (api.state(id), api.job(id)["error"]) == ("failed", "The loss is NaN.")


def test_an_unreadable_result_fails_the_job_and_not_the_heartbeat(api, worker):
    id = api.submit()
    worker.take(id).end(result={"val_accuracy": ["?"]})
    assert "unreadable" in api.job(id)["error"]


def test_a_fault_while_pausing_ends_in_paused(api, worker):
    id = api.submit()
    run = worker.take(id)
    api.control(id, "pause")
    run.end("fault")
    assert api.state(id) == "paused"


def test_out_of_memory_splits_the_batch_until_it_cannot(api, worker):
    id = api.submit(devices=2, batch_size=12)
    for attempt, passes in enumerate([1, 2, 4, 6], start=1):
        run = worker.take(id, attempt)
        assert run.work["spec"]["micro_batches"] == passes
        run.end("out_of_memory")
    assert "one sample a pass" in api.job(id)["error"]


def test_two_checkpoints_are_kept_and_a_damaged_one_does_not_push_out_the_good_one(api, worker):
    id = api.submit()
    run = worker.take(id)
    oldest, good, damaged = map(run.checkpoint, (10, 20, 30))
    assert not oldest.exists()
    run.end("fault")
    run = worker.take(id, 2)
    assert [api.settings.storage / path for path in run.work["checkpoints"]] == [damaged, good]
    run.start(step=20)
    newest = run.checkpoint(25)
    assert set(api.settings.storage.rglob("checkpoint-*")) == {good, newest}
    run.end()
    assert not list(api.settings.storage.rglob("checkpoint-*"))


@pytest.fixture
def spanning(api, worker):
    other = api.worker("w2")
    id = api.submit(devices=3)
    return id, worker.take(id), other.take(id)


def test_rank_zero_decides_how_a_spanning_job_ends(api, spanning):
    id, first, second = spanning
    assert (second.work["first_rank"], second.work["world_size"]) == (2, 3)
    second.end()
    assert api.state(id) == "running"
    assert api.state(api.submit(devices=2)) == "running"
    first.end()
    assert api.state(id) == "succeeded"


def test_a_fault_on_any_worker_ends_the_whole_attempt(api, spanning):
    id, first, second = spanning
    second.end("fault")
    assert first.send() == "stop"
    assert api.job(id)["attempt"] == 2


def test_two_lost_workers_of_one_attempt_are_one_fault(api, worker, spanning):
    silence(api, worker)
    with api.service.database.read() as session:
        assert session.scalars(select(JobRow.faults)).all() == [1]


def test_a_leaving_worker_gives_back_what_it_has_not_taken_up_and_gets_no_more(api, worker):
    taken = worker.take(api.submit())
    untaken = api.submit()
    worker.info["leaving"] = True
    assert taken.send() == "continue"
    assert api.state(untaken) == "queued"


def test_small_jobs_pass_a_large_one_three_times_over_many_rounds(api, worker):
    blocker = worker.take(api.submit())
    large = api.submit(devices=2)
    for _ in range(3):
        worker.take(api.submit()).end()
    assert api.state(api.submit()) == "queued"
    blocker.end()
    assert api.state(large) == "running"


def test_priority_goes_before_age(api, worker):
    blocker = worker.take(api.submit(devices=2))
    older, urgent = api.submit(devices=2), api.submit(devices=2, priority=1)
    blocker.end()
    assert (api.state(older), api.state(urgent)) == ("queued", "running")


def test_specs_from_other_releases_are_read_leniently(api, worker):
    blocker = worker.take(api.submit(devices=2))
    extra, invalid = api.submit(), api.submit()
    with api.service.database.write() as tx:
        for id, change in [(extra, {"retired": 1}), (invalid, {"mix_method": "retired"})]:
            job = tx.scalar(select(JobRow).where(JobRow.id == id))
            job.spec = job.spec | change
    blocker.end()
    assert "retired" not in worker.take(extra).work["spec"]
    assert "Unknown method 'retired'" in api.job(invalid)["error"]
