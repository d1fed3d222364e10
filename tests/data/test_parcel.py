"""A batch's way from a loader worker to its rank."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import psutil
import torch
from hypothesis import given
from hypothesis import strategies as st

from expframe.data.parcel import Parcel

VIEWS = [
    lambda t: t,
    lambda t: t.mT,
    lambda t: t[1:, ::2],
    lambda t: t[:, :1].expand(-1, 5),
    lambda t: t[:0],
    lambda t: t[-1, -1],
]
TYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]


def sent(value, **options):
    return pickle.loads(ForkingPickler.dumps(Parcel(value, **options)))


@given(
    st.lists(
        st.tuples(st.sampled_from(VIEWS), st.sampled_from(TYPES), st.integers(1, 150)), max_size=4
    )
)
def test_tensors_keep_their_values_and_strides(kinds):
    tensors = [view((9 * torch.rand(side, 131)).to(dtype)) for view, dtype, side in kinds]
    found = sent({"name": "a", "tensors": tensors, "array": np.arange(9000)})
    torch.testing.assert_close(found["tensors"], tensors, rtol=0, atol=0, check_stride=True)
    assert (found["name"], found["array"].tolist()) == ("a", list(range(9000)))


def test_what_is_kept_of_a_batch_keeps_no_file_open():
    batch = {"image": torch.rand(99, 99), "label": torch.ones(3)}
    sent(batch)  # starts the thread that passes descriptors on
    before = psutil.Process().num_fds()
    kept = [(sent(batch)["label"], sent(batch, outlive=True)) for _ in range(20)]
    assert psutil.Process().num_fds() < before + len(kept) / 2
