"""Whether the API slows down as finished jobs pile up."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import Comparison, Contender, Inputs, timed
from benchmarks.service import finish, running
from mixcore.client import Client

CALLS = {
    "Status": "/v1/jobs/{id}",
    "List": "/v1/jobs",
    "List by state": "/v1/jobs?state=succeeded",
    "Metrics": "/v1/jobs/{id}/metrics",
}


def history(inputs: Inputs) -> Iterator[Comparison]:
    with ExitStack() as stack:
        services = {}
        for count in (1000, 100_000):
            client = stack.enter_context(running(inputs.scratch / str(count)))
            finish(client, {"dataset": "digits", "epochs": 3, "batch_size": 512})
            services[count] = client, _copy_job(inputs.scratch / f"{count}/mixcore.db", count)
        for title, path in CALLS.items():
            contenders = {f"{n:,} jobs": _getter(*service, path) for n, service in services.items()}
            yield Comparison(title, contenders, repeats=5)


def _getter(client: Client, ids: list[str], path: str) -> Contender:
    return timed(lambda: client.http.get(path.format(id=random.choice(ids))).raise_for_status(), 50)


def _copy_job(database: Path, count: int) -> list[str]:
    """Copy the one job, with its events, until there are `count`."""
    with closing(sqlite3.connect(database)) as db, db:
        own = ("number", "id", "idempotency_key")
        names = [name for _, name, *_ in db.execute("PRAGMA table_info(jobs)") if name not in own]
        columns = ", ".join(names)
        copy = f"INSERT INTO jobs (id, {columns}) SELECT ?, {columns} FROM jobs WHERE number = 1"
        ids = [random.randbytes(8).hex() for _ in range(count - 1)]
        db.executemany(copy, zip(ids))
        db.execute(
            "INSERT INTO events (job, kind, step, data) SELECT number, kind, step, data "
            "FROM jobs CROSS JOIN events WHERE number > 1 AND job = 1"
        )
    return ids
