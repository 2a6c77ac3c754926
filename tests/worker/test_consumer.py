import subprocess

import pytest
from celery import Celery
from kombu.exceptions import OperationalError
from redis import Redis

from mixcore.cli.local_service.processes import free_port
from mixcore.runtime.settings import Settings
from support.cluster import REDIS_PASSWORD, Cluster, until


@pytest.mark.parametrize("redis", [False, pytest.param(True, marks=pytest.mark.redis)])
def test_the_broker_announces_work_and_keeps_no_record_of_the_worker(tmp_path, redis):
    with Cluster(tmp_path, redis=redis) as cluster:
        cluster.env["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{free_port()}"  # Another app's.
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


@pytest.mark.redis
def test_a_tls_broker_must_have_a_trusted_certificate(tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)

    def connect(query):
        settings = Settings(home=tmp_path, broker_url=f"rediss://127.0.0.1:{port}{query}")
        with Celery(config_source=settings.celery(), set_as_current=False).connection() as broker:
            broker.ensure_connection(max_retries=0)

    with Cluster(tmp_path) as cluster:
        options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no".split()
        files = "--tls-key-file", key, "--tls-cert-file", certificate
        cluster.start("redis", "redis-server", *options, *files)
        until(lambda: "Ready to accept" in cluster.log("redis"), "Redis")
        connect(f"?ssl_ca_certs={certificate}")
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            connect("")
