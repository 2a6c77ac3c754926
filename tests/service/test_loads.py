"""The API at its limits, with the usual 1,024 descriptors, while another job trains."""

import resource
import selectors
import socket
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from mixcore.models.file import KEY, read_card
from mixcore_api import limits
from support.cluster import TOKEN, Cluster, until
from support.images import photo, saved, write_classes

pytestmark = pytest.mark.faults

SPEC = {"dataset": "bands", "width": 0.25, "image_size": 12, "threads": 1}
PROMPT_SECONDS = 2
"""A tenth of a lease, with room for a busy test machine."""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with Cluster(tmp_path_factory.mktemp("cluster"), worker_token="workers") as cluster:
        cluster.start_worker(devices=1)
        cluster.start_api()
        cluster.processes["api"].rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
        cluster.wait_for_workers()
        write_classes(cluster.data / "bands", dict.fromkeys("abc", 20))
        cluster.client.import_dataset("bands", "bands")
        yield cluster
        assert "Traceback" not in cluster.log("api")


@pytest.fixture(scope="module")
def finished(cluster):
    """A job whose model has 10,000 classes."""
    id = cluster.client.wait(cluster.client.submit(SPEC, epochs=1).id).id
    file = cluster.attempt(id) / "artifacts/model.safetensors"
    weights, card = load_file(file), read_card(file)
    card.classes = [f"class-{number}" for number in range(10_000)]
    weights["classifier.weight"] = torch.randn(10_000, weights["classifier.weight"].shape[1]) / 9
    weights["classifier.bias"] = torch.zeros(10_000)
    save_file(weights, file, {KEY: card.model_dump_json()})
    return id


@pytest.fixture(scope="module")
def running(cluster, finished):
    """A job in training, with 2,000 epochs behind it and a log of 1 MB."""
    id = cluster.reach(cluster.client.submit(SPEC, epochs=100_000).id, 10).id
    with closing(sqlite3.connect(cluster.folder / "home/mixcore.db")) as database, database:
        last = "SELECT job, kind, step, data FROM events WHERE kind = 'epoch' ORDER BY id DESC"
        rows = [database.execute(last).fetchone()] * 2000
        database.executemany("INSERT INTO events (job, kind, step, data) VALUES (?,?,?,?)", rows)
    with (cluster.attempt(id) / "rank-0.log").open("a") as log:
        log.write("A line of the log.\n" * 50_000)
    return id


@contextmanager
def undisturbed(cluster, running):
    """Heartbeats and health checks stay prompt, on new connections, and the job keeps its lease."""
    waits, stop = [], threading.Event()
    worker = {"id": "probe", "host": "h", "kind": "cpu", "devices": ["cpu"], "leaving": True}
    headers = {"Authorization": "Bearer workers", "Connection": "close"}

    def probe():
        with httpx.Client(base_url=cluster.url, headers=headers, trust_env=False) as http:
            while not stop.wait(0.1):
                start = time.monotonic()
                http.get("/healthz").raise_for_status()
                beat = {"worker": worker, "holdings": []}
                http.post("/internal/heartbeat", json=beat).raise_for_status()
                waits.append(time.monotonic() - start)

    with ThreadPoolExecutor() as pool:
        probing = pool.submit(probe)
        try:
            yield
            seen = len(waits)
            until(lambda: len(waits) > seen + 1 or probing.done(), "two more heartbeats")
        finally:
            stop.set()
        probing.result()
    print(f"The slowest of {len(waits)} heartbeats took {max(waits):.2f} s.")
    assert max(waits) < PROMPT_SECONDS
    assert "Too many open files" not in cluster.log("api")
    job = cluster.client.job(running)
    assert (job.state, job.attempt) == ("running", 1)


@pytest.fixture
def connect(cluster):
    """Opens connections that each send the start of a request, and closes them afterwards."""
    address = cluster.http.base_url.host, cluster.http.base_url.port
    with ExitStack() as sockets:

        def connect(count, line=None, headers="", slow=True):
            made = [sockets.enter_context(socket.socket()) for _ in range(count)]
            for connection in made:
                if slow:  # Otherwise the kernel would take megabytes that nobody reads.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
                connection.connect(address)
            head = f"{line} HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {TOKEN}\r\n{headers}\r\n"
            for connection in made if line else ():
                connection.sendall(head.encode())
            return made

        yield connect
    until(lambda: cluster.processes["api"].num_fds() < 120, "the API to close its files")


def statuses(connections, count=None):
    """How many were answered with each status, once `count` of them have been."""
    found = Counter()
    with selectors.DefaultSelector() as waiting:
        for connection in connections:
            waiting.register(connection, selectors.EVENT_READ)
        while found.total() < (count or len(connections)):
            ready = waiting.select(30)
            assert ready, f"Only {found} were answered."
            for key, _ in ready:
                waiting.unregister(key.fileobj)
                found[int(key.fileobj.recv(12)[-3:])] += 1
    return found


@contextmanager
def growing_by_less_than(megabytes, process):
    """Its tests come first, since memory that an earlier load freed would hide the growth."""
    sizes, stop = [process.memory_info().rss], threading.Event()

    def watch():
        while not stop.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
    grown = (max(sizes) - sizes[0]) / 1e6
    print(f"The process grew by {grown:.0f} MB.")
    assert grown < megabytes


def test_five_predictions_of_243_mb_take_little_memory(cluster, finished):
    image = saved(photo(0, (12, 12))).ljust(243_000)
    files = [("files", ("photo.png", image))] * 1000

    def predict(_):
        answer = cluster.http.post(f"/v1/jobs/{finished}/predict?top=3", files=files, timeout=120)
        return [len(row["scores"]) for row in answer.raise_for_status().json()["predictions"]]

    with growing_by_less_than(100, cluster.processes["api"]), ThreadPoolExecutor(5) as pool:
        assert list(pool.map(predict, range(5))) == [[3] * 1000] * 5
    until(lambda: not list(cluster.folder.glob("home/scratch/*")), "the requests to be deleted")


def test_1000_files_on_10000_classes_take_little_memory(cluster, finished):
    files, path = [("files", saved(photo(0, (12, 12))))], f"/v1/jobs/{finished}/predict"
    rows = cluster.http.post(path, files=files * 40).json()["predictions"]
    assert [len(row["scores"]) for row in rows] == [10_000] * 40
    api = cluster.processes["api"]
    with (
        growing_by_less_than(50, api),
        growing_by_less_than(150, *api.children()),
        cluster.http.stream("POST", path, files=files * 1000, timeout=120) as answer,
    ):
        assert sum(chunk.count(b":") for chunk in answer.iter_bytes()) == 1000 * 10_003 + 1


def test_490_event_streams_each_replay_2000_epochs(cluster, running, connect):
    with undisturbed(cluster, running), selectors.DefaultSelector() as reading:
        for stream in connect(490, f"GET /v1/jobs/{running}/events", slow=False):
            reading.register(stream, selectors.EVENT_READ, Counter())
        while reading.get_map():
            for key, _ in reading.select():
                text = key.fileobj.recv(1 << 20)
                assert text
                key.data["epochs"] += text.count(b"event: epoch")
                if key.data["epochs"] >= 2000:
                    reading.unregister(key.fileobj)


def test_520_slow_uploads_leave_room_for_other_requests(cluster, running, connect):
    with undisturbed(cluster, running):
        uploads = connect(520, "PUT /v1/datasets/slow", "Content-Length: 9000000\r\n")
        refused = 520 - limits.OPEN["uploads"]
        assert statuses(uploads, refused) == {429: refused}
        assert cluster.client.job(running)


def test_500_followed_logs_that_nobody_reads(cluster, running, connect):
    with undisturbed(cluster, running):
        logs = connect(510, f"GET /v1/jobs/{running}/logs?follow=true")
        assert statuses(logs) == {200: 500, 429: 10}
        time.sleep(3)
        assert cluster.processes["api"].num_fds() < 620


def test_idle_connections_make_way(cluster, running, connect):
    with undisturbed(cluster, running):
        connect(1500)


def test_every_limit_at_once_fits_the_descriptors(cluster, running, finished, connect):
    (cluster.attempt(finished) / "artifacts/large").write_bytes(bytes(9_000_000))
    length = "Content-Length: 9000\r\n"
    body = f"{length}Content-Type: multipart/form-data; boundary=b\r\n"
    with undisturbed(cluster, running):
        downloads = connect(40, f"GET /v1/jobs/{finished}/artifacts/large")
        assert statuses(downloads) == {200: 32, 429: 8}
        assert statuses(connect(40, "PUT /v1/datasets/slow", length), 8) == {429: 8}
        assert statuses(connect(70, f"POST /v1/jobs/{finished}/predict", body), 6) == {429: 6}
        assert statuses(connect(510, f"GET /v1/jobs/{running}?wait=600"), 10) == {429: 10}
        slow = connect(100, "POST /v1/jobs", body)
        assert statuses(slow, 48) == {429: 48}
        connect(500)
        for connection in slow:
            connection.close()


def test_a_crowd_of_costly_requests(cluster, running, connect):
    with undisturbed(cluster, running):
        crowd = connect(100, f"GET /v1/jobs/{running}/metrics")
        assert statuses(crowd).keys() == {200, 429}


def test_a_crowd_of_large_studies(cluster, running):
    def submit(seed):
        grid = {"lr": [n / 1000 for n in range(1, 10)]}
        body = {"base": SPEC | {"seed": seed, "mix_method": "none"}, "grid": grid, "seeds": 10}
        return cluster.http.post("/v1/studies", json=body).raise_for_status()

    with undisturbed(cluster, running), ThreadPoolExecutor(24) as pool:
        list(pool.map(submit, range(0, 240, 10)))
