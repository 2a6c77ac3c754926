import errno
import os
import time

import pytest
import torch

from mixcore.errors import TrainingError
from mixcore.runtime.settings import Settings
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Assignment, Ended, Training
from mixcore.training.ranks import Ranks
from mixcore_worker.attempt import Attempt
from mixcore_worker.entry_points import _join_ranks, explain
from mixcore_worker.usage import MemoryKills


def nccl_error(cause):
    """As torch 2.16 raises it. Its NCCL backend does not use `DistError`."""
    return RuntimeError(f"NCCL AllReduce failed: unhandled error \nNCCL Last Error: {cause}")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (TrainingError("The loss became NaN."), "failed"),
        (ValueError("a bug"), "failed"),
        (OSError(errno.ENOSPC, "No space left on device"), "failed"),
        (OSError(errno.ESTALE, "Stale file handle"), "fault"),
        (RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer"), "fault"),
        (RuntimeError("NCCL communicator was aborted after a previous error"), "fault"),
        (RuntimeError("Failed to initialize NCCL communicator: unhandled system error"), "fault"),
        (nccl_error("Cuda failure 2 'out of memory'"), "out_of_memory"),
        (nccl_error("Error while creating shared memory segment /dev/shm/nccl-a"), "failed"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), "fault"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB."), "out_of_memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "out_of_memory"),
    ],
)
def test_only_the_machinerys_errors_are_retried(error, outcome):
    assert explain(error)[0] == outcome


def test_torchs_own_allocation_failure_splits_the_batch():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**58)
    assert explain(failure.value)[0] == "out_of_memory"


def test_nccls_own_reason_reaches_the_user():
    assert explain(nccl_error("Connection refused"))[1].endswith("error: Connection refused")


def test_a_rank_whose_peer_never_comes_is_killed(tmp_path):
    work = Training(
        spec=JobSpec(dataset="digits"),
        dataset="digits",
        init_from=None,
        checkpoints=[],
        world_size=2,
        first_rank=0,
        devices=[0],
    )
    settings = Settings(home=tmp_path, stall_seconds=0.1)
    attempt = Attempt(
        Assignment(id="job", attempt=1, work=work), settings, lambda: None, MemoryKills()
    )
    attempt.start(["cpu"], threads=1)
    settings.stall_seconds = 3  # The rank keeps the short limit, and its supervisor is patient.
    try:
        deadline = time.monotonic() + 30
        while not attempt.ended and time.monotonic() < deadline:
            attempt.poll(threads=1)
            time.sleep(0.05)
        assert [end.error for end in attempt.holding().reports] == ["Rank 0 stopped responding."]
    finally:
        attempt.end(Ended(outcome="interrupted"))


@pytest.mark.parametrize(("given", "used"), [("^docker,lo", "^docker,lo"), ("", "=lo")])
def test_a_users_choice_of_interface_for_nccl_is_kept(tmp_path, monkeypatch, given, used):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", given)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(Ranks, "join", lambda *_: os.environ["NCCL_SOCKET_IFNAME"])
    work = Training.model_construct(world_size=2, devices=[0, 1])
    assert _join_ranks(work, Settings(home=tmp_path), tmp_path, 0, torch.device("cuda:0")) == used
