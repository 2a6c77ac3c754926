import pytest
from redis import Redis

from support.cluster import REDIS_PASSWORD, Cluster


@pytest.mark.parametrize("redis", [False, pytest.param(True, marks=pytest.mark.redis)])
def test_the_broker_announces_work_and_keeps_no_record_of_the_worker(tmp_path, redis):
    with Cluster(tmp_path, redis=redis) as cluster:
        cluster.start_worker()
        cluster.start_api()
        cluster.wait_for_workers()
        cluster.client.import_dataset("digits")
        assert "did not announce" not in cluster.log("worker")
        if redis:
            with Redis("127.0.0.1", cluster.redis_port, password=REDIS_PASSWORD) as server:
                assert not server.keys("_kombu.*")
        else:
            assert not list((tmp_path / "home/storage/broker").glob("*.exchange"))
