"""The matchers: their sizes, their symmetries, and Sinkhorn against a plain one."""

import cv2
import numpy as np
import pytest
import torch
from harness import count_parameters
from hypothesis import given
from hypothesis import strategies as st

import expframe
from expframe.distributed.group import Group
from expframe.tasks.sparse_matching.assignment import sinkhorn
from expframe.tasks.sparse_matching.lightglue import LightGlue
from expframe.tasks.sparse_matching.nearest_neighbour import NearestNeighbour
from expframe.tasks.sparse_matching.task import SparseMatching
from expframe.utils.seeding import seed_host
from expframe.workflows.model import build_network
from expframe.workflows.parts import build_terms

TASK = SparseMatching()
LEARNED = ["sgm", "superglue", "lightglue"]


def pair(count0, count1, seed=0):
    """The first keypoints of both images are partners, 5 pixels apart."""
    rng, most = np.random.default_rng(seed), max(count0, count1)
    points, descriptors = rng.uniform(0, 200, (most, 2)), rng.normal(size=(most, 128))

    def features(count, shift):
        noisy = descriptors[:count] + rng.normal(0, 0.25, (count, 128))
        scores = np.linspace(1, 0, count)
        own = {"keypoints": points[:count] + shift, "descriptors": noisy, "scores": scores}
        return own | {"size": np.array([210, 200])}

    homography = np.array([[1, 0, 5], [0, 1, 0], [0, 0, 1]])
    return {
        "features0": features(count0, 0),
        "features1": features(count1, [5, 0]),
        "homography": homography,
    }


def small(name, *overrides):
    seed_host(0)
    config = expframe.compose("experiment=demo_sparse", f"model={name}", *overrides)
    return build_network(config, Group(), {}), build_terms(config, {})


def test_the_published_configurations_have_the_published_sizes():
    sizes = [
        count_parameters(build_network(expframe.compose(f"experiment={name}_gl3d"), Group(), {}))
        for name in ("sgm", "superglue")
    ]
    assert [*sizes, count_parameters(LightGlue())] == [7_854_196, 3_068_417, 11_851_601]


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 8, 30]))
def test_sinkhorn_equals_the_plain_algorithm_without_padding(seed, rows, columns, iterations):
    seed_host(seed)
    scores, dustbin = 20 * torch.randn(1, 9, 9), torch.tensor(1.5)
    mask = torch.arange(9) < torch.tensor([[[rows], [columns]]])
    found = sinkhorn(scores, dustbin, mask, iterations)[0].exp()

    kernel = (
        torch.nn.functional.pad(scores[0, :rows, :columns], (0, 1, 0, 1), value=1.5).double().exp()
    )
    row_masses, column_masses = (
        torch.tensor([1] * n + [m]) for n, m in [(rows, columns), (columns, rows)]
    )
    for _ in range(iterations):
        kernel *= (row_masses / kernel.sum(dim=1))[:, None]
        kernel *= column_masses / kernel.sum(dim=0)
    real = found[[*range(rows), 9]][:, [*range(columns), 9]]
    torch.testing.assert_close(real, kernel.float(), atol=1e-3, rtol=1e-3)
    assert float(found.sum()) == pytest.approx(rows + columns, rel=1e-4)


@pytest.mark.parametrize("name", ["nearest_neighbour", *LEARNED])
@torch.no_grad()
def test_shuffling_shuffles_the_matches_and_nothing_else(name):
    model, batch = small(name)[0].eval(), TASK.collate([pair(60, 60)])
    partners, confidence = model.match(batch)
    assert (partners[0] == torch.arange(60)).sum() > 30
    first, second = torch.randperm(60), torch.randperm(60)
    shuffled = {
        key: torch.stack([value[:, 0, first], value[:, 1, second]], dim=1)
        for key, value in batch.items()
        if key != "geometry"
    }
    new_partners, new_confidence = model.match(shuffled)
    assert torch.equal(second[new_partners].where(new_partners >= 0, -1), partners[:, first])
    torch.testing.assert_close(new_confidence, confidence[:, first], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["nearest_neighbour", *LEARNED])
@torch.no_grad()
def test_a_pairs_matches_do_not_depend_on_its_batch(name):
    model = small(name)[0].eval()
    samples = [
        pair(*counts) for counts in [(40, 25), (0, 0), (0, 7), (7, 0), (1, 1), (5, 5), (9, 70)]
    ]
    together = TASK.predict(model, TASK.collate(samples))
    for sample, found in zip(samples, together, strict=True):
        (alone,) = TASK.predict(model, TASK.collate([sample]))
        torch.testing.assert_close(found, alone, atol=1e-4, rtol=1e-3)
    assert [len(found["matches"]) for found in together[1:4]] == [0, 0, 0]
    assert len(together[0]["matches"]) > 10


@pytest.mark.parametrize("name", LEARNED)
@pytest.mark.parametrize("start", ["true", "false"])
def test_padding_never_reaches_the_loss_and_any_count_trains(name, start):
    model, terms = small(name, f"model.descriptor_start={start}")
    batch = TASK.collate([pair(30, 12), pair(5, 5), pair(0, 3)])
    noisy = batch | {
        key: batch[key].where(batch["mask"][..., None], torch.rand_like(batch[key]))
        for key in ("keypoints", "positions", "descriptors")
    }
    torch.testing.assert_close(*(TASK.loss(model, own, 0, terms) for own in (batch, noisy)))
    for counts in [(0, 0), (1, 0), (1, 1), (5, 5), (30, 12)]:
        model.zero_grad()
        sum(TASK.loss(model, TASK.collate([pair(*counts)]), 0, terms).values()).sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@torch.no_grad()
def test_confidence_does_not_fall_with_the_number_of_keypoints():
    model = small("superglue", "model.width=128")[0].eval()
    few, many = (model.match(TASK.collate([pair(n, n)]))[1].mean() for n in (30, 600))
    assert float(many) == pytest.approx(float(few), rel=0.15)


def test_identical_descriptors_give_no_nan():
    sample = pair(20, 20)
    for side in ("features0", "features1"):
        sample[side]["descriptors"] = np.ones((20, 128))
    assert small("sgm")[0](TASK.collate([sample]))["log_assignment"].isfinite().all()


def test_the_ratio_test_equals_opencvs():
    batch = TASK.collate([pair(80, 50)])
    first, second = batch["descriptors"][0, 0].numpy(), batch["descriptors"][0, 1, :50].numpy()
    nearest = cv2.BFMatcher().knnMatch(first, second, k=2)
    expected = [a.trainIdx if a.distance < 0.97 * b.distance else -1 for a, b in nearest]
    assert NearestNeighbour(0.97, mutual=False).match(batch)[0][0].tolist() == expected
    mutual = {(m.queryIdx, m.trainIdx) for m in cv2.BFMatcher(crossCheck=True).match(first, second)}
    partners = NearestNeighbour(None).match(batch)[0][0].tolist()
    assert {(n, partner) for n, partner in enumerate(partners) if partner >= 0} == mutual
