import shutil

from support.cluster import Cluster, until


def test_a_worker_on_a_copy_of_the_storage_gets_no_work_until_it_has_the_real_one(tmp_path):
    storage, copy = tmp_path / "home/storage", tmp_path / "copy"
    with Cluster(tmp_path) as cluster:
        client = cluster.client
        cluster.start_api()
        shutil.copytree(storage, copy)
        cluster.mixcore("worker", "worker", "--cpu-devices", "1", MIXCORE_STORAGE=str(copy))
        [worker] = until(client.workers, "the worker")
        assert "MIXCORE_STORAGE" in worker.note
        job = client.submit(dataset="digits", epochs=1, train_limit=64, width=0.25)
        assert worker.note in client.job(job.id).waiting_for
        assert cluster.log("worker").count(worker.note) == 1
        assert not (copy / "objects").exists()

        copy.rename(tmp_path / "unmounted")
        copy.symlink_to(storage)
        assert client.wait(job.id).state == "succeeded"
        assert client.models()
        assert not list(storage.glob(".worker-*"))
