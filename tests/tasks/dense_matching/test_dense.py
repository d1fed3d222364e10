"""Dense matching against OpenCV, closed forms and the published figures."""

import math
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import torch
from harness import TINY_DENSE, count_parameters, result_of
from PIL import Image, ImageFilter

from expframe import InputError
from expframe.runs.folder import RunFolder
from expframe.runs.stored_config import read_config
from expframe.tasks.dense_matching import transforms, uncertainty
from expframe.tasks.dense_matching.benchmarks import FlowPairs, HPatchesFlow, KittiFlow
from expframe.tasks.dense_matching.correlation import global_correlation, local_correlation
from expframe.tasks.dense_matching.flow import pixel_grid, resize_masked_flow, warp
from expframe.tasks.dense_matching.flow_files import read_flow
from expframe.tasks.dense_matching.levels import Estimate
from expframe.tasks.dense_matching.losses import MultiScale
from expframe.tasks.dense_matching.metrics import measure_flow, summarize_flows
from expframe.tasks.dense_matching.networks import GluNet, PdcNet
from expframe.tasks.dense_matching.warps import ShapeFlow, Warps
from expframe.utils.seeding import seed_host


def mismatch(sample):
    """By OpenCV: grey levels between the target and the warped source, at the valid pixels."""
    x, y = (pixel_grid(sample["flow"]) + sample["flow"]).numpy()
    warped = cv2.remap(np.float32(sample["image1"]), x, y, cv2.INTER_LINEAR)
    return np.abs(warped - np.float32(sample["image0"])).mean(axis=2)[sample["valid"]]


@pytest.mark.parametrize(("network", "count"), [(GluNet, 13_590_488), (PdcNet, 10_805_878)])
def test_the_networks_have_the_published_sizes_and_grids(monkeypatch, network, count):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # none on "meta"
    model = network()
    assert count_parameters(model) == count
    with torch.device("meta"):
        estimates = model.to("meta")(torch.rand(2, 3, 520, 520), torch.rand(2, 3, 520, 520))
    assert [estimate.flow.shape[2] for estimate in estimates] == [16, 32, 65, 130]


@pytest.mark.parametrize("network", [GluNet, PdcNet])
@pytest.mark.parametrize("start", [False, True])
def test_every_parameter_trains_and_any_size_is_estimated(network, start):
    model = network("test_resnet", low_size=32, width=0.1, matching_start=start)
    images = torch.rand(2, 2, 3, 43, 61)
    batch = {"flow": torch.randn(2, 2, 43, 61), "valid": torch.rand(2, 43, 61) < 0.2}
    MultiScale(upsample=start)(model(*images), batch, 0).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with torch.no_grad():
        assert model.eval().estimate(*torch.rand(2, 1, 3, 50, 203))["flow"].shape == (1, 2, 50, 203)


def test_aligned_inference_composes_its_two_passes():
    model, seen = PdcNet("test_resnet", low_size=32, width=0.1, inference="homography"), []

    def forward(target, source):
        seen.append(source)
        flow = torch.tensor([[8.0, 0], [0, 1.0]][len(seen) - 1]).view(1, 2, 1, 1).expand(1, 2, 8, 8)
        return [Estimate(flow, (32, 32), torch.zeros(1, 4, 8, 8))]

    model.forward, source = forward, torch.rand(1, 3, 32, 32)
    flow = model.estimate(source, source)["flow"]
    torch.testing.assert_close(seen[1][..., :24], source[..., 8:], atol=1e-3, rtol=0)
    torch.testing.assert_close(flow[0, :, 5, 9], torch.tensor([8.0, 1]), atol=1e-3, rtol=0)


def test_the_correlations_equal_plain_products():
    target, source = torch.randn(2, 2, 5, 6, 7)
    padded = torch.nn.functional.pad(source, [4] * 4)
    shifted = [padded[..., dy : dy + 6, dx : dx + 7] for dy in range(9) for dx in range(9)]
    expected = torch.stack([(target * own).mean(dim=1) for own in shifted], dim=1)
    torch.testing.assert_close(local_correlation(target, source), expected)
    cosine = torch.cosine_similarity(target[1, :, 2, 3], source[1, :, 4, 5], dim=0)
    torch.testing.assert_close(global_correlation(target, source)[1, 4 * 7 + 5, 2, 3], cosine)


def test_the_mixture_is_a_density_and_confidence_is_its_mass():
    mixture = torch.tensor([0, math.log(9), 0.3, -0.2]).view(1, 4, 1, 1)
    axis = torch.arange(-30, 30, 0.05) + 0.025
    errors = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))[None]
    mass = (-uncertainty.mixture_nll(mixture, errors)).exp() * 0.05**2
    assert float(mass.sum()) == pytest.approx(1, abs=1e-3)
    within = mass[errors.abs().amax(dim=1) < 1].sum()
    assert float(uncertainty.confidence(mixture)) == pytest.approx(float(within), abs=1e-3)


def test_the_loss_sums_over_pixels_in_each_levels_own_units():
    valid = torch.rand(1, 64, 64) < 0.3
    flow = torch.tensor([6.0, 8]).view(1, 2, 1, 1).where(valid, torch.nan)
    levels = [
        Estimate(torch.zeros(1, 2, 4, 4), (32, 32)),
        Estimate(torch.zeros(1, 2, 8, 8), (64, 64)),
    ]
    loss = MultiScale((1, 0.5))(levels, {"flow": flow, "valid": valid}, 0)
    assert float(loss) == pytest.approx(16 * 5 + 0.5 * 64 * 10)
    shrunk, known = resize_masked_flow(flow, valid, (16, 32))
    torch.testing.assert_close(
        shrunk[0, :, known[0]].T, torch.tensor([3.0, 2]).expand(known.sum(), 2)
    )


@pytest.mark.parametrize("kind", ["homography", "affine", "tps", "affine_tps"])
@pytest.mark.parametrize("perturb", [False, True])
def test_the_true_flow_warps_the_source_into_the_target(tmp_path, kind, perturb):
    noise = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    (tmp_path / "val").mkdir()
    photo = Image.fromarray(noise).resize((400, 400), Image.Resampling.BICUBIC)
    photo.filter(ImageFilter.GaussianBlur(4)).save(tmp_path / "val/photo.png")
    for sample in Warps(tmp_path, "val", 128, [kind], perturb=perturb, pairs_per_photo=3):
        assert mismatch(sample).max() <= 1
        assert mismatch(sample | {"flow": sample["flow"] + 0.5}).mean() > 2
        for size in [(96, 80), (200, 256)]:
            resized = transforms.Resize(size)(sample)
            assert np.median(mismatch(resized)) < 2.5
            assert np.median(mismatch(resized | {"flow": resized["flow"] + 1})) > 2.5
        seed_host(0)
        assert np.median(mismatch(transforms.RandomCrop(112)(sample))) <= 1


def test_a_moving_object_has_a_flow_of_its_own():
    for still, moving in zip(
        *(ShapeFlow("val", eval_samples=6, objects=p) for p in (0, 1)), strict=True
    ):
        is_object = (still["flow"] != moving["flow"]).any(dim=0)
        assert is_object.sum() > 10
        assert mismatch(moving | {"valid": is_object & moving["valid"]}).max() <= 1
        source = torch.tensor(np.float32(moving["image1"])).permute(2, 0, 1)
        warped = warp(source[None], moving["flow"][None])[0].permute(1, 2, 0).numpy()
        assert np.median(np.abs(warped - moving["image0"])[moving["valid"]]) < 1


def test_the_metrics_have_their_closed_forms():
    truth, valid = torch.zeros(2, 1, 100), torch.ones(1, 100, dtype=torch.bool)
    truth[1, 0, 90:] = 100  # an error of 4 there is under 5%
    errors = torch.tensor([0.0] * 50 + [4] * 50)
    flow = truth + torch.stack([errors, 0 * errors])[:, None]
    perfect = summarize_flows([measure_flow(flow, -errors[None], truth, valid)])
    expected = {"aepe": 2, "pck1": 0.5, "pck3": 0.5, "pck5": 1, "fl": 0.4}
    assert perfect == pytest.approx(expected | {"ause": 0, "aepe_confident_half": 0})
    blind = summarize_flows([measure_flow(flow, torch.ones(1, 100), truth, valid)])
    assert (blind["ause"], blind["aepe_confident_half"]) == pytest.approx((0.5, 2))
    pooled = [measure_flow(flow, None, truth, mask) for mask in (valid, errors[None] == 0)]
    assert summarize_flows(pooled)["pck1"] == pytest.approx(100 / 150)
    assert summarize_flows(pooled)["aepe"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "folder", "aepe"),
    [("middlebury", "middlebury_flow", 0.377), ("kitti_flow", "kitti_flow", 38.49)],
)
def test_dis_scores_as_published(cli, tmp_path, real_data, name, folder, aepe):
    data = [f"dataset={name}", f"dataset.root={real_data}/matching/{folder}"]
    cli("model=dis", *data, "ranks=2", "log.pictures=1", "train.threads=1", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["metrics"]["aepe"] == pytest.approx(aepe, rel=2e-3)
    assert read_config(RunFolder(tmp_path / "run")).train.shards == 2


def test_real_flows_are_read_with_their_masks(real_data):
    (sample,) = KittiFlow(real_data / "matching/kitti_flow")
    assert sample["valid"].sum() == 75453
    assert float(sample["flow"].norm(dim=0)[sample["valid"]].mean()) == pytest.approx(
        51.01, abs=0.01
    )
    for size in (None, (240, 200)):
        sample = HPatchesFlow(real_data / "matching/oxford_affine", prefix="wall", size=size)[1]
        assert (
            mismatch(sample).mean() < 0.8 * mismatch(sample | {"flow": sample["flow"] + 3}).mean()
        )


def test_predict_takes_two_sizes_and_writes_a_flo_that_opencv_reads(cli, tmp_path):
    cli(*TINY_DENSE, "model=pdcnet", "hydra.run.dir=run")
    for name, size in {"a.png": (90, 50), "b.png": (90, 50), "c.png": (180, 150)}.items():
        Image.new("RGB", size, "teal").save(tmp_path / name)
    cli("predict", "run", "a.png", "b.png", "a.png", "c.png", "--out", "out")
    same, larger = (cv2.readOpticalFlow(str(tmp_path / f"out/a-{n}.flow.flo")) for n in "bc")
    grid = np.stack(np.meshgrid(np.arange(90), np.arange(50)), axis=-1)
    np.testing.assert_allclose(grid + larger, (grid + same + 0.5) * [2, 3] - 0.5, atol=0.05)
    assert np.load(tmp_path / "out/a-c.confidence.npy").shape == (50, 90)

    (tmp_path / "train.txt").write_text("a.png c.png out/a-c.flow.flo")
    np.testing.assert_array_equal(FlowPairs(tmp_path)[0]["flow"].permute(1, 2, 0), larger)
    (cut := tmp_path / "cut.flo").write_bytes((tmp_path / "out/a-c.flow.flo").read_bytes()[:-4])
    for path, told in {cut: "cut off", tmp_path / "a.png": "no flow"}.items():
        with pytest.raises(InputError, match=told):
            read_flow(path)
