import os
import shutil
import signal

import pytest


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    if item.get_closest_marker("redis") and not shutil.which("redis-server"):
        # CI installs Redis, so there a skip would hide a fault.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs redis-server on the PATH")
