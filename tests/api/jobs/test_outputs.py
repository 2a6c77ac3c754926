from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from mixcore_api.jobs.outputs import LogReader


def test_a_reader_gives_each_line_once_and_whole_under_its_rank(settings):
    files, job = settings.files, SimpleNamespace(id="job", attempt=1)
    files.attempt("job", 1).mkdir(parents=True)
    reader = LogReader(files)

    def after(rank, text, final=False):
        with files.log("job", 1, rank).open("a") as log:
            log.write(text)
        return b"".join(reader.read(job, final)).decode()

    assert after(0, "one\ntw") == "==> attempt 1, rank 0 <==\none\n"
    assert after(0, "") == ""
    assert after(1, "other\n") == "==> attempt 1, rank 1 <==\nother\n"
    assert after(0, "o\n") == "==> attempt 1, rank 0 <==\ntwo\n"
    assert after(0, "x" * 100_000, final=True) == "x" * 100_000 + "\n"


def test_a_followed_log_ends_with_its_job(api, worker, eventually):
    id = api.submit()
    attempt, log = worker.take(id), api.settings.files.log(id, 1, 0)
    attempt.start()
    log.write_text("first\n")
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(api.http.get, f"/v1/jobs/{id}/logs?follow=true")
        eventually(lambda: api.service.notifier._watchers)
        with log.open("a") as file:
            file.write("last")
        attempt.end()
        assert followed.result(10).text == "==> attempt 1, rank 0 <==\nfirst\nlast\n"
    assert api.http.get("/v1/jobs/none/logs?follow=true").status_code == 404
