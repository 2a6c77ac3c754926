"""HTTP, Celery, a broker, a worker and its ranks, as `mixcore serve` runs them."""

import psutil
import pytest
from celery import Celery

from mixcore.errors import DataError, ServiceError
from mixcore.models.file import read_card
from mixcore.runtime.resources import cores
from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import TASK, queue_of
from support.cluster import TOKEN, Cluster, until
from support.images import write_classes
from support.ranks import same_weights

ENDLESS = {"dataset": "bands", "epochs": 100_000}


@pytest.fixture(
    scope="module", params=["filesystem", pytest.param("redis", marks=pytest.mark.redis)]
)
def cluster(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), redis=request.param == "redis") as cluster:
        cluster.mixcore("serve", "serve", "--cpu-devices", "2")
        cluster.wait_for_workers()
        counts = {f"{split}/{name}": 20 for split in ("train", "test") for name in "abc"}
        write_classes(cluster.data / "bands", counts)
        cluster.client.import_dataset("bands", "bands")
        yield cluster


@pytest.fixture
def client(cluster):
    yield cluster.client
    for job in cluster.client.jobs():
        cluster.client.delete(job.id)


def test_five_fields_train_digits_on_two_ranks(cluster, client):
    spec = {
        "dataset": "digits",
        "model": "fastnet",
        "mix_method": "cutmix",
        "alpha": 1,
        "prob": 0.5,
    }
    job = client.wait(client.submit(spec, devices=2).id)
    assert (job.state, job.attempt, job.error) == ("succeeded", 1, None)
    assert job.result["val_accuracy"] >= 0.95
    assert (job.hardware.devices, job.hardware.backend) == (2, "gloo")
    assert job.progress.step == job.progress.steps
    epochs = client.metrics(job.id).epochs
    assert [row["epoch"] for row in epochs] == list(range(1, job.spec["epochs"] + 1))
    assert {"train_loss", "val_loss", "val_accuracy", "lr", "samples_per_second"} < epochs[0].keys()
    assert read_card(cluster.model(job.id)).classes == list("0123456789")
    assert "val_accuracy" in client.logs(job.id)
    assert "Warning" not in client.logs(job.id)
    assert TOKEN not in cluster.log("serve")
    assert "The broker did not announce" not in cluster.log("serve")


def test_posting_a_jobs_spec_repeats_it_and_init_from_builds_on_it(cluster, client):
    # The last bits depend on the number of threads, which otherwise follows the machine's load.
    first = client.wait(client.submit(dataset="bands", epochs=2, threads=1).id)
    again = client.wait(client.submit(first.spec).id)
    assert again.spec == first.spec
    assert same_weights(cluster.model(first.id), cluster.model(again.id))
    tuned = client.wait(client.submit(dataset="bands", init_from=first.id).id)
    assert tuned.result["test_samples"] == 60


def test_a_failed_job_says_why_and_is_not_retried(client):
    job = client.wait(client.submit(dataset="bands", lr=1e30, devices=2).id)
    assert (job.state, job.attempt) == ("failed", 1)
    assert "Lower lr" in job.error
    assert job.error in client.logs(job.id)


def test_the_workers_catalogue_refuses_a_mistyped_model(client):
    with pytest.raises(ServiceError, match="resnet18") as refusal:
        client.submit(dataset="bands", model="resnett18")
    assert refusal.value.status == 422


def test_a_mistyped_filter_is_refused(client):
    with pytest.raises(ServiceError, match="status: Unknown filter"):
        list(client.jobs(status="failed"))


def test_a_job_that_cannot_start_says_why_when_the_wait_is_over(client):
    job = client.wait(client.submit(dataset="bands", devices=8).id, timeout=0.2)
    assert (job.state, "the cluster has 2" in job.waiting_for) == ("queued", True)


def test_a_failed_import_names_its_cause(cluster, client):
    write_classes(cluster.data / "lonely", {"only": 2})
    with pytest.raises(DataError, match="at least two classes"):
        client.import_dataset("lonely", "lonely")


def test_jobs_run_side_by_side_and_cancel_frees_their_devices(cluster, client):
    before = set(cluster.family("serve"))
    running = [client.submit(ENDLESS).id for _ in range(2)]
    waiting = client.submit(dataset="bands", epochs=1, devices=2).id
    for id in running:
        cluster.reach(id, 2)
    ranks = set(cluster.family("serve")) - before
    assert len(ranks) == 2
    assert "devices" in client.job(waiting).waiting_for
    for id in running:
        assert client.cancel(id).state == "cancelled"
    until(lambda: not ranks & set(cluster.family("serve")), "the ranks to end", timeout=5)
    assert client.wait(waiting).state == "succeeded"


def test_a_lone_job_takes_every_core_and_ranks_share_them(cluster, client):
    alone = cluster.reach(client.submit(ENDLESS).id, 1)
    beside = cluster.reach(client.submit(ENDLESS).id, 1)
    assert (alone.hardware.threads, beside.hardware.threads) == (cores(), max(1, cores() // 2))


def test_nothing_listens_beyond_loopback(cluster, client):
    cluster.reach(client.submit(ENDLESS, devices=2).id, 2)
    sockets = [found for process in cluster.family() for found in process.net_connections("tcp")]
    listening = [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN]
    assert len(listening) >= 3
    assert set(listening) == {"127.0.0.1"}


def test_ranks_need_no_shared_memory(cluster, client):
    cluster.reach(client.submit(ENDLESS, devices=2).id, 2)
    mapped = [area for process in cluster.family() for area in process.memory_maps()]
    assert sum(area.size for area in mapped if area.path.startswith("/dev/shm")) < 2**20


def test_a_message_delivered_again_and_again_runs_once(cluster, client, monkeypatch):
    for name in ("MIXCORE_HOME", "MIXCORE_BROKER_URL"):
        monkeypatch.setenv(name, cluster.env.get(name, ""))
    [worker] = client.workers()
    id = client.submit(dataset="bands", epochs=30).id
    with Celery(set_as_current=False) as celery:
        celery.conf.update(Settings().celery())

        def repeat_and_look():
            celery.send_task(TASK, [id, 1], queue=queue_of(worker.id))
            return client.job(id, wait=0.1).state == "succeeded"

        until(repeat_and_look)
    assert client.job(id).attempt == 1
    assert client.logs(id).count("Training fastnet") == 1
    assert len(client.metrics(id).epochs) == 30
