import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, event, insert, select, text

from mixcore.errors import StorageError
from mixcore_api.db.tables import Base, JobRow, TagRow


def test_the_migrations_build_the_tables_that_the_code_declares(api):
    with api.service.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert connection.scalar(text("PRAGMA journal_mode")) == "wal"
        assert connection.scalar(text("PRAGMA synchronous")) == 2


def test_a_database_of_the_first_release_keeps_its_datasets_and_jobs(api):
    api.stop()
    (file := api.settings.home / "mixcore.db").unlink()
    config, engine = Config(), create_engine(f"sqlite:///{file}")
    config.set_main_option("script_location", "mixcore_api.db:migrations")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        connection.exec_driver_sql(
            "INSERT INTO datasets (id, attempt, faults, created_at, name, state, contents) VALUES "
            "('0123456789abcdef', 1, 0, '2026-01-01 00:00:00', 'pets', 'ready', ?), "
            "('fedcba9876543210', 0, 0, '2026-01-01 00:00:00', 'digits', 'importing', '{}')",
            ('{"report": {"counts": {}, "skipped": 0, "unreadable": {}}, "classes": ["a"]}',),
        )
        connection.exec_driver_sql(
            "INSERT INTO jobs (id, attempt, faults, created_at, state, pausing, overtaken, spec, "
            "checkpoints, fingerprint, dataset, dataset_id, priority, devices) VALUES "
            "('00000000000000aa', 0, 0, '2026-01-01 00:00:00', 'queued', 0, 0, ?, "
            "'[]', 'f', 'pets', '0123456789abcdef', 0, 1)",
            ('{"dataset": "pets", "devices": "auto"}',),
        )
    engine.dispose()
    api.start()
    pets = api.http.get("/v1/datasets/pets").json()
    assert (pets["state"], pets["classes"], pets["fingerprint"]) == ("ready", ["a"], None)
    assert "Import it again" in api.http.get("/v1/datasets/pets/contact-sheet").json()["detail"]
    assert api.worker().take("fedcba9876543210").work["upload"] is None
    assert api.state("00000000000000aa") == "running"


def test_a_database_from_a_newer_release_is_refused(api):
    with api.service.database.write() as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match="newer release"):
        api.service.database.migrate()


def test_no_call_does_more_work_as_jobs_pile_up(api, worker):
    """Work is counted in SQLite's instructions, which a busy machine does not change."""
    run = worker.take(api.submit(tags=["t"]))
    api.control(done := api.submit(), "cancel")
    api.submit(devices=2)
    database = api.service.database
    hundreds = []

    @event.listens_for(database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: hundreds.append(1), 100)

    def cost_with(numbers):
        with database.write() as tx:
            row = tx.execute(select(JobRow.__table__).where(JobRow.id == done)).mappings().one()
            tx.execute(insert(JobRow), [{**row, "number": n, "id": f"{n:016x}"} for n in numbers])
            tx.execute(insert(TagRow), [{"tag": "t", "job": n} for n in numbers])
        hundreds.clear()
        for query in (
            "",
            "cursor=150",
            "state=queued",
            "state=cancelled",
            "tag=t",
            "dataset=digits",
        ):
            api.http.get(f"/v1/jobs?{query}")
        for path in (f"/v1/jobs/{run.id}", f"/v1/jobs/{run.id}/metrics", "/metrics"):
            api.http.get(path)
        api.http.delete("/v1/datasets/digits")
        api.http.delete(f"/v1/jobs/{api.submit()}")
        run.progress(len(numbers))
        return len(hundreds)

    assert 1.5 * cost_with(range(10, 200)) > cost_with(range(200, 10_000))
