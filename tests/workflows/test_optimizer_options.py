"""LARC, the rate's scaling by the batch, and batches of like shape."""

import numpy as np
import pytest
import torch
from harness import logged
from hypothesis import given
from hypothesis import strategies as st

from expframe.data.content import Content
from expframe.data.dataset import DataSource
from expframe.data.samplers import AspectRatio
from expframe.engine.larc import larc


@pytest.mark.parametrize(("rate", "clip"), [(1.0, True), (1e-4, True), (0.5, False)])
def test_larc_follows_its_formula(rate, clip):
    weight, zero = (torch.tensor(values, requires_grad=True) for values in ([3.0, 4], [0.0, 0]))
    weight.grad, zero.grad = torch.tensor([0.0, 2]), torch.tensor([1.0, 0])
    optimizer = torch.optim.SGD([weight, zero], rate, weight_decay=0.1)
    with larc(optimizer, 0.02, clip):
        optimizer.step()
    own_rate = 0.02 * 5 / (2 + 0.1 * 5)
    step = min(own_rate, rate) if clip else own_rate * rate
    assert weight.tolist() == pytest.approx([3 - step * 0.3, 4 - step * 2.4])
    assert zero.tolist() == pytest.approx([-rate, 0])
    assert optimizer.param_groups[0]["weight_decay"] == 0.1


def test_the_rate_grows_with_the_batch(train):
    words = ["schedule=constant", "optimizer.lr=0.01", "+optimizer.reference_batch=8"]
    run = train("run", *words, "train.max_steps=1")
    assert [line["lr"] for line in logged(run) if "lr" in line] == [pytest.approx(0.03)]


@given(st.lists(st.floats(0.3, 3), min_size=1, max_size=60), st.integers(1, 8))
def test_only_the_last_batches_mix_shapes(ratios, batch):
    source = type("Source", (), {"aspect_ratios": ratios})
    part = DataSource("dataset", source, np.arange(len(ratios)), "", Content(source))
    order = AspectRatio(batch).order(part, np.random.default_rng(0))
    assert sorted(order) == list(range(len(ratios)))
    is_wide = np.array(ratios)[order] >= 1
    pure = is_wide.sum() // batch + (~is_wide).sum() // batch
    assert all(len(set(row)) == 1 for row in is_wide[: pure * batch].reshape(-1, batch))
