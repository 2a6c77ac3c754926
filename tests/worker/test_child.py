import errno

import pytest
import torch

from mixcore.errors import TrainingError
from mixcore_worker.child import explain


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (TrainingError("The loss became NaN."), "failed"),
        (ValueError("a bug"), "failed"),
        (OSError(errno.ENOSPC, "No space left on device"), "failed"),
        (OSError(errno.ESTALE, "Stale file handle"), "fault"),
        (RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer"), "fault"),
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
