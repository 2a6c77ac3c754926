"""After any fault, a job ends with the weights and the metrics of an undisturbed run."""

import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from support.cluster import Cluster, alive, until
from support.faults import INTERVAL, SPEC, Outcome, between_checkpoints, lasting, write_bands

pytestmark = pytest.mark.redis
slow = pytest.mark.faults
QUICK = {"lease_seconds": 5, "stall_seconds": 4}


def bring_up(cluster):
    """Start whatever is not running."""
    if not cluster.family("redis"):
        cluster.start_redis()
    if "worker" not in cluster.processes or not alive(cluster.processes["worker"]):
        cluster.start_worker()
    if "api" not in cluster.processes or not alive(cluster.processes["api"]):
        cluster.start_api()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("faults"), redis=True, **QUICK) as cluster:
        bring_up(cluster)
        write_bands(cluster.data)
        cluster.client.import_dataset("bands", "bands")
        yield cluster


@pytest.fixture
def client(cluster):
    yield cluster.client
    bring_up(cluster)
    for state in ("queued", "running", "paused"):
        for job in cluster.client.jobs(state=state):
            cluster.client.delete(job.id)


@pytest.fixture(scope="module")
def undisturbed(cluster):
    def outcome(devices):
        job = cluster.client.submit(lasting(devices))
        return Outcome.of(cluster.client, job.id, cluster.folder)

    return cache(outcome)


def freeze_in_a_write(cluster, id):
    """Stop the ranks while a checkpoint is half written, and return its step."""
    folder, ranks = cluster.attempt(id), cluster.ranks()
    while any(map(alive, ranks)):
        for partial in folder.glob(".checkpoint-*.partial"):
            for rank in ranks:
                rank.suspend()
            if partial.exists():
                return int(partial.name.split("-")[1])
            for rank in ranks:
                rank.resume()
    pytest.fail("The job ended before a write could be caught.")


KILLS = [
    pytest.param(victim, moment, devices, marks=[] if quick else slow)
    for victim in ("rank", "worker", "api", "all")
    for moment in ("mid-epoch", "mid-write")
    for devices in (1, 2, 3)
    for quick in [moment == "mid-epoch" and devices == 2 and victim in ("rank", "all")]
]


@pytest.mark.parametrize(("victim", "moment", "devices"), KILLS)
def test_kill_9(cluster, client, undisturbed, victim, moment, devices):
    expected = undisturbed(devices)
    id = client.submit(lasting(devices)).id
    step = between_checkpoints(client, id)
    if moment == "mid-write":
        step = freeze_in_a_write(cluster, id)
    ranks, family = cluster.ranks(), cluster.family("worker")
    victims = {
        "rank": [ranks[0 if moment == "mid-write" else -1]],
        "worker": [cluster.processes["worker"]],
        "api": [cluster.processes["api"]],
        "all": cluster.family(),
    }
    cluster.kill(*victims[victim])
    for rank in filter(alive, ranks):
        cluster.send(rank, signal.SIGCONT)
    if victim != "api":
        doomed = ranks if victim == "rank" else family
        until(lambda: not any(map(alive, doomed)), "the orphans to end", timeout=10)
    bring_up(cluster)

    Outcome.of(client, id, cluster.folder).assert_same(expected)
    job = client.job(id)
    if victim == "api":
        assert job.attempt == 1
    else:
        assert job.attempt == 2
        assert job.resumed_from_step >= step - INTERVAL
    assert not cluster.ranks()


@pytest.mark.parametrize("devices", [pytest.param(n, marks=slow) for n in (1, 2, 3)])
def test_a_stopped_rank_is_killed(cluster, client, undisturbed, devices):
    expected = undisturbed(devices)
    id = client.submit(lasting(devices)).id
    step = between_checkpoints(client, id)
    (stopped := cluster.ranks()[-1]).suspend()
    Outcome.of(client, id, cluster.folder).assert_same(expected)
    assert client.job(id).resumed_from_step >= step - INTERVAL
    assert not alive(stopped)


@pytest.mark.parametrize("devices", [pytest.param(1, marks=slow), 2, pytest.param(3, marks=slow)])
def test_pause_frees_the_devices_and_resume_redoes_nothing(cluster, client, undisturbed, devices):
    expected = undisturbed(devices)
    id = client.submit(lasting(devices)).id
    between_checkpoints(client, id)
    client.pause(id)
    until(lambda: client.job(id).state == "paused")
    assert not cluster.ranks()
    last_row = client.metrics(id).steps[-1]["step"]
    client.resume(id)
    Outcome.of(client, id, cluster.folder).assert_same(expected)
    assert client.job(id).resumed_from_step >= last_row


def test_a_paused_job_resumes_on_another_number_of_devices(client):
    id = client.submit(lasting(2)).id
    step = between_checkpoints(client, id)
    client.pause(id)
    until(lambda: client.job(id).state == "paused")
    client.resume(id, devices=1)
    job = client.wait(id)
    assert (job.state, job.hardware.devices, job.spec["devices"]) == ("succeeded", 1, 1)
    assert job.resumed_from_step >= step


@slow
def test_sigterm_checkpoints_and_requeues(cluster, client, undisturbed):
    expected = undisturbed(2)
    id = client.submit(lasting(2)).id
    step = between_checkpoints(client, id)
    for process in cluster.family("worker"):  # As systemd does.
        process.terminate()
    assert cluster.processes["worker"].wait(20) == 0
    assert client.job(id).state == "queued"
    bring_up(cluster)
    Outcome.of(client, id, cluster.folder).assert_same(expected)
    assert client.job(id).resumed_from_step >= step


@slow
@pytest.mark.parametrize("fault", ["restarted empty", "frozen for a minute"])
def test_redis(cluster, client, undisturbed, fault):
    expected = undisturbed(2)
    running = client.submit(lasting(2)).id
    between_checkpoints(client, running)
    redis = cluster.processes["redis"]
    if fault == "restarted empty":
        cluster.kill(redis)
    else:
        redis.suspend()
    meanwhile = client.submit(lasting(2)).id
    Outcome.of(client, running, cluster.folder).assert_same(expected)
    Outcome.of(client, meanwhile, cluster.folder).assert_same(expected)
    assert client.job(running).attempt == client.job(meanwhile).attempt == 1
    if fault == "restarted empty":
        cluster.start_redis()
    else:
        time.sleep(60)
        redis.resume()

    def comes_through_redis():
        id = client.wait(client.submit(SPEC, epochs=1).id).id
        return f"did not announce {id}" not in cluster.log("worker")

    until(comes_through_redis)


@slow
def test_checkpoints_written_while_the_api_was_down_are_not_lost(cluster, client, undisturbed):
    expected = undisturbed(2)
    id = client.submit(lasting(2)).id
    step = between_checkpoints(client, id)
    cluster.kill(cluster.processes["api"])
    folder, later = cluster.attempt(id), step - step % INTERVAL + 2 * INTERVAL
    until(lambda: any(f"checkpoint-{later}-" in f.read_text() for f in folder.glob("unsent-*")))
    cluster.kill(*cluster.family("worker"))
    bring_up(cluster)
    Outcome.of(client, id, cluster.folder).assert_same(expected)
    assert client.job(id).resumed_from_step >= later


@slow
def test_2000_submissions_are_stored_while_a_job_keeps_its_lease(cluster, client):
    running = client.submit(SPEC, epochs=100_000).id
    between_checkpoints(client, running)
    # More devices than there are, so that they all stay in the queue.
    spec = {"dataset": "bands", "devices": 64}
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda _: cluster.http.post("/v1/jobs", json=spec), range(2000)))
    assert {answer.status_code for answer in answers} == {201}
    assert {job.id for job in client.jobs(state="queued")} == {a.json()["id"] for a in answers}
    assert (client.job(running).state, client.job(running).attempt) == ("running", 1)


@slow
def test_a_job_spans_workers_and_survives_losing_one(cluster, client, undisturbed):
    spec = SPEC | {"devices": 4}
    waiting = client.submit(spec)
    assert "4" in client.job(waiting.id).waiting_for
    cluster.start_worker("second", devices=1)
    expected = Outcome.of(client, waiting.id, cluster.folder)
    id = client.submit(spec).id
    step = between_checkpoints(client, id)
    assert (len(cluster.ranks()), len(cluster.ranks("second"))) == (3, 1)
    cluster.kill(*cluster.family("second"))
    cluster.start_worker("second", devices=1)
    try:
        Outcome.of(client, id, cluster.folder).assert_same(expected)
    finally:
        cluster.kill(*cluster.family("second"))
    assert client.job(id).resumed_from_step >= step - INTERVAL


@slow
def test_a_backup_restores_finished_and_unfinished_jobs(cluster, client, undisturbed, tmp_path):
    expected = undisturbed(2)
    unfinished = client.submit(lasting(2)).id
    between_checkpoints(client, unfinished)
    for name in ("worker", "api"):
        cluster.processes[name].terminate()
        cluster.processes[name].wait(20)
    shutil.copytree(cluster.folder / "home", tmp_path / "home")
    with Cluster(tmp_path, redis=True) as restored:
        bring_up(restored)
        for id in (expected.model.name, unfinished):
            Outcome.of(restored.client, id, tmp_path).assert_same(expected)
        assert restored.client.job(unfinished).resumed_from_step > INTERVAL


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@slow
def test_a_full_disk_fails_the_write_and_damages_nothing(tmp_path, small_disk):
    with Cluster(tmp_path, redis=True, storage=small_disk) as cluster:
        bring_up(cluster)
        client = cluster.client
        write_bands(cluster.data)
        client.import_dataset("bands", "bands")
        earlier = Outcome.of(client, client.submit(lasting(1)).id, tmp_path)
        id = client.submit(lasting(1)).id
        between_checkpoints(client, id)
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler"], capture_output=True)
        assert "disk is full" in client.wait(id).error
        (small_disk / "filler").unlink()
        client.resume(id)
        Outcome.of(client, id, tmp_path).assert_same(earlier)
        assert client.job(id).resumed_from_step >= INTERVAL
        Outcome.of(client, earlier.model.name, cluster.data).assert_same(earlier)


@slow
@pytest.mark.timeout(1800)
def test_a_soak_of_random_faults_loses_no_job_and_finishes_none_twice(cluster, client):
    rng = random.Random(0)
    small = SPEC | {"epochs": 1, "checkpoint_every_steps": 8}
    expected = {
        n: Outcome.of(client, client.submit(small, devices=n).id, cluster.folder) for n in (1, 2)
    }
    sizes = [rng.choice([1, 1, 2]) for _ in range(200)]
    jobs = {client.submit(small, devices=size).id: size for size in sizes}
    while next(client.jobs(state="queued"), None):
        time.sleep(rng.uniform(1, 5))
        victim = rng.choice(["rank"] * 5 + ["stopped rank", "worker", "api", "redis"])
        if victim in cluster.processes:
            cluster.kill(cluster.processes[victim])
        for rank in cluster.ranks()[:1] if "rank" in victim else ():
            cluster.send(rank, signal.SIGKILL if victim == "rank" else signal.SIGSTOP)
        bring_up(cluster)
        cluster.wait_for_workers()
    for id, size in jobs.items():
        Outcome.of(client, id, cluster.folder).assert_same(expected[size])
        assert cluster.http.get(f"/v1/jobs/{id}/events").text.count('"succeeded"') == 1
    assert sum(client.job(id).attempt > 1 for id in jobs) >= 5
