import os
import shutil
import signal

import pytest

pytest_plugins = ["support.imports"]


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test downloads weights, or depends on those that this machine happens to have.
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    if item.get_closest_marker("redis") and not shutil.which("redis-server"):
        # CI installs Redis, so there a skip would hide a fault.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs redis-server on the PATH")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    from support.cluster import Cluster  # The trainer's tests run without the service's packages.

    with Cluster(tmp_path_factory.mktemp("service")) as cluster:
        cluster.mixcore("serve", "serve", "--cpu-devices", "2")
        cluster.wait_for_workers()
        yield cluster


@pytest.fixture(scope="module")
def one_thread():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
