import subprocess
import sys
from pathlib import Path

import pytest

from support.cluster import TOKEN, Cluster


@pytest.mark.faults
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_server_error(tmp_path):
    config = tmp_path / "schemathesis.toml"
    config.write_text("[parameters]\nwait = 0\nfollow = false\n")
    with Cluster(tmp_path) as cluster:
        # With no worker, nothing that the fuzzer submits is run or downloaded.
        cluster.start_api()
        options = {
            "--checks": "not_a_server_error",
            "--exclude-path-regex": "readyz|events",  # A 503 by design, and an endless stream.
            "--header": f"Authorization: Bearer {TOKEN}",
            "--max-examples": "40",
            "--seed": "0",
        }
        program = [Path(sys.executable).with_name("schemathesis"), "--config-file", config, "run"]
        arguments = [f"{cluster.url}/openapi.json", *(f"{k}={v}" for k, v in options.items())]
        done = subprocess.run([*program, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
