"""A real worker that passes its CPUs off as GPUs, and so has its jobs prepared and sized."""

import sys

import pytest

from support.cluster import Cluster, until
from support.images import write_classes

POSING = """
import mixcore_worker.machine as machine

real = machine.WorkerInfo
machine.WorkerInfo = lambda **info: real(**info | {"kind": "cuda"})
import mixcore_worker.__main__
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("posing")) as cluster:
        write_classes(cluster.data / "bands", {"a": 400, "b": 400}, side=16)
        cluster.start_api()
        cluster.start("worker", sys.executable, "-c", POSING, MIXCORE_CPU_DEVICES="2")
        cluster.wait_for_workers()
        cluster.client.import_dataset("bands", "bands")
        yield cluster


def test_a_short_job_gets_one_device_and_a_long_one_the_whole_machine(cluster):
    client = cluster.client
    job = client.wait(client.submit(dataset="bands", epochs=1, image_size=20).id)
    assert (job.state, job.attempt, job.spec["devices"]) == ("succeeded", 1, 1)
    long = client.submit(dataset="bands", model="resnet18", image_size=224, epochs=2000).id
    until(lambda: client.job(long).hardware, "the long job to start")
    assert client.cancel(long).hardware.devices == 2


def test_a_spec_that_cannot_run_fails_before_it_is_given_a_device(cluster):
    spec = {"dataset": "bands", "model": "vit_tiny_patch16_224", "image_size": 32, "start_size": 16}
    job = cluster.client.wait(cluster.client.submit(spec).id)
    assert (job.state, job.attempt) == ("failed", 0)
    assert "takes one image size only" in job.error
