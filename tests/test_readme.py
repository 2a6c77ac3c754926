"""The README's commands, as they are written. Compose has tests of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

from support.cluster import Cluster, until
from support.images import write_classes

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_commands_and_the_program_run(tmp_path):
    for path in list(write_classes(tmp_path / "photos", {"cat": 20, "dog": 20}).glob("*/*")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    printed = []
    with Cluster(tmp_path) as cluster:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = cluster.env | {"PATH": path}
        for language, code in BLOCKS:
            if "docker compose up" in code:  # Until here, the commands start their own service.
                cluster.mixcore("serve", "serve")
                until(cluster.client.is_ready, "a worker")
                env["MIXCORE_URL"] = cluster.url
            else:
                code = re.sub(r"^make setup.*", "", code)
                program = [sys.executable] if language == "python" else ["bash", "-eo", "pipefail"]
                done = subprocess.run(
                    [*program, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
                )
                assert done.returncode == 0, done.stdout + done.stderr
                printed.append(done.stdout)
    commands, curl, python = printed
    assert "validation accuracy" in commands
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 41
    assert '"val_accuracy"' in curl and '"predictions"' in curl
    assert next(tmp_path.glob("*.onnx")).stat().st_size > 100_000
    assert python.strip() in ("cat", "dog")


def test_every_link_between_pages_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"
