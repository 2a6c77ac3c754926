"""What the service's processes write to their logs."""

import subprocess
import sys

PROGRAM = r"""
import logging, warnings
from mixcore.runtime.logs import start_logging

start_logging("test")
name = "\x1b[2J\x9b\r\u202e"
logging.getLogger("mixcore").info("%s\n2030-01-01 forged", name)
logging.getLogger("library").error("failed", exc_info=ValueError(name))
warnings.warn(name)
raise ValueError(name)
"""


def test_records_warnings_and_tracebacks_are_escaped():
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True).stderr.decode()
    assert log.count(r"\x1b[2J\x9b\r\u202e") >= 4
    assert log.replace("\n", "").isprintable() and "\n2030" not in log
