import os
import subprocess
import sys
from contextlib import suppress

import httpx


def test_the_api_loads_neither_torch_nor_numpy():
    code = "import sys, celery.app.amqp, mixcore_api.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy"} & set(loaded)


def test_the_process_serves_alone_keeps_its_token_quiet_and_stops_cleanly(
    tmp_path, free_port, eventually
):
    def start(home):
        env = {name: value for name, value in os.environ.items() if not name.startswith("MIXCORE_")}
        env |= {"MIXCORE_HOME": str(tmp_path / home), "MIXCORE_PORT": str(free_port)}
        command = [sys.executable, "-m", "mixcore_api"]
        return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)

    def alive():
        with suppress(httpx.TransportError):
            return http.get("/healthz").is_success

    url = f"http://127.0.0.1:{free_port}"
    with start("home") as server, httpx.Client(base_url=url, trust_env=False) as http:
        try:
            eventually(alive, 60)
            rivals = {"Another API is using": start("home"), "Cannot listen on": start("other")}
            for message, rival in rivals.items():
                [line] = rival.communicate(timeout=60)[1].splitlines()
                assert (rival.returncode, line[: len(message)]) == (1, message)

            token = (tmp_path / "home" / "token").read_text()
            http.headers["Authorization"] = f"Bearer {token}"
            id = http.post("/v1/jobs", json={"dataset": "digits"}).json()["id"]
            with http.stream("GET", f"/v1/jobs/{id}/events") as stream:
                server.terminate()
                assert b"queued" in stream.read()
            log = server.communicate(timeout=10)[1]
        finally:
            server.kill()
    assert all(
        text in log for text in (f"{url}/#/sign-in?code=", "mixcore token", f"Job {id}: queued")
    )
    assert not any(text in log for text in (token, "ERROR", "Traceback"))
