import signal
import socket
import subprocess
import time

import pytest
from celery import Celery
from pydantic import SecretStr

from mixcore.schemas.messages import TASK, queue_of


def receive(api, seconds):
    """The next task for worker w1, or None."""
    celery = Celery(set_as_current=False)
    celery.conf.update(api.settings.celery())
    deadline = time.monotonic() + seconds
    with celery.connection_for_read() as connection:
        while time.monotonic() < deadline:
            if message := connection.default_channel.basic_get(queue_of("w1"), no_ack=True):
                return message.headers["task"], message.decode()[0]
            time.sleep(0.05)
    return None


def test_a_lease_is_sent_again_until_a_heartbeat_lists_it(api):
    worker = api.worker()
    id = api.start_import()
    assert receive(api, 10) == receive(api, 10) == (TASK, [id, 1])
    worker.take(id)
    assert receive(api, 1.6) is None


def test_messages_for_a_worker_that_is_gone_are_thrown_away(api, eventually):
    def messages():
        return list((api.settings.storage / "broker").glob("*.msg"))

    api.worker()
    api.start_import()
    eventually(messages)
    api.service.registry.lease_seconds = 0
    eventually(lambda: not messages())


@pytest.fixture
def redis(settings, tmp_path, free_port, eventually):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", free_port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(free_port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(listening)
            settings.broker_url = SecretStr(f"redis://127.0.0.1:{free_port}")
            yield server
        finally:
            server.kill()


@pytest.mark.redis
def test_a_frozen_redis_holds_up_nothing_but_the_message(redis, api, worker):
    redis.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    cancelled, id = api.submit(devices=2), api.submit()
    time.sleep(0.3)
    api.control(cancelled, "cancel")
    worker.beat()
    assert api.state(id) == "running"
    assert time.monotonic() - began < 4
    redis.send_signal(signal.SIGCONT)
    assert (TASK, [id, 1]) in iter(lambda: receive(api, 10), None)
