"""The Mixer as a DataLoader's collate_fn."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from mixcore import Mixer
from mixcore.errors import InvalidInput

# Every batch holds the same samples, so only the draws tell two of them apart.
SAMPLES = [(torch.eye(4)[label], label) for label in range(4)] * 4


def two_epochs(seed, **options):
    mixer = Mixer("mixup", 4, alpha=4, seed=seed)
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(SAMPLES, 4, collate_fn=mixer, generator=generator, **options)
    batches = [*loader, *loader]
    assert_close(*zip(*batches, strict=True))
    return [tuple(x.flatten().tolist()) for x, _ in batches]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_workers_epochs_and_ranks_differ_and_repeat_on_a_rerun(workers, persistent):
    options = {"num_workers": workers, "persistent_workers": persistent}
    options["multiprocessing_context"] = "fork" if workers else None
    first, again, other_rank = (two_epochs((7, rank), **options) for rank in (0, 0, 1))
    assert first == again
    assert len({*first, *other_rank}) == 16


@pytest.mark.parametrize("samples", [[], [torch.ones(2)], [(torch.ones(2), 0, 0)]], ids=str)
def test_samples_that_are_not_pairs_are_refused(samples):
    with pytest.raises(InvalidInput, match=r"a list of \(x, y\) samples"):
        Mixer("mixup", 4)(samples)
