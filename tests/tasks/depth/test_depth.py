"""Depth's models, losses, metrics and transforms."""

import json
import math

import numpy as np
import pytest
import torch
import torchvision
from file_makers import depth_map, put
from harness import TINY_DEPTH, count_parameters, result_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file

import expframe
from expframe.distributed.group import Group
from expframe.tasks.depth import losses, transforms
from expframe.tasks.depth.metrics import EvalProtocol, crop_window
from expframe.tasks.depth.models import DeepLab, FpnAspp
from expframe.tasks.depth.pairs import DepthPairs
from expframe.tasks.depth.task import Depth
from expframe.utils.seeding import seed_host
from expframe.workflows.model import build_network
from expframe.workflows.parts import build_terms

GUESS, TRUTH = torch.tensor([[[2.0, 5, 9, 30]]]), torch.tensor([[[2.5, 0, 12, 26]]])
PLAIN = EvalProtocol(0.001, 80, "none", median_scaling=False, size=None)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("deeplabv3lite_mobilenetv2", 2_419_552),
        ("fpn_aspp_mobilenetv2", 2_664_768),
        ("fpn_aspp_resnet50", 26_607_424),
    ],
)
def test_the_models_have_the_published_sizes(name, count):
    config = expframe.compose(f"model={name}", "model.pretrained=false", "dataset=shape_depth")
    model = build_network(config, Group(), {}).eval()
    assert count_parameters(model) == count
    assert not any(isinstance(module, torch.nn.ReLU6) for module in model.modules())
    with torch.no_grad():
        assert model(torch.rand(1, 3, 37, 51)).shape == (1, 37, 51)


def test_deeplabs_encoder_stops_at_stride_16_without_dilation():
    net = DeepLab().encoder.net
    assert net(torch.rand(2, 3, 64, 64))[-1].shape == (2, 320, 4, 4)
    assert {module.dilation for module in net.modules() if type(module) is torch.nn.Conv2d} == {
        (1, 1)
    }


@pytest.mark.parametrize("decoder", [DeepLab, FpnAspp])
@pytest.mark.parametrize("encoder", ["convnext_atto", "test_vit"])
def test_both_decoders_take_other_encoders(decoder, encoder):
    model = decoder(encoder, width=8, image_size=(64, 96))
    model(torch.rand(2, 3, 64, 96)).sum().backward()
    assert next(model.encoder.parameters()).grad.abs().sum() > 0


def test_the_kitti_recipes_loss_is_the_published_one():
    terms = [losses.SmoothL1(), losses.Scale(), losses.ErrorVariance()]
    values = [float(term(GUESS, {"depth": TRUTH}, 0)) for term in terms]
    assert values == pytest.approx([2.041667, 0.197380, 12.583333], abs=2e-6)
    recipe = build_terms(expframe.compose("experiment=kitti_depth"), {})
    assert float(sum(recipe(GUESS, {"depth": TRUTH}, 0).values())) == pytest.approx(50.61321)
    assert PLAIN.errors(GUESS[0], TRUTH[0])["rel_error_percent"] == pytest.approx(20.12821)


def test_silog_of_a_wrong_scale_alone():
    loss = losses.SiLog(0.85)(2 * TRUTH, {"depth": TRUTH}, 0)
    assert float(loss) == pytest.approx(10 * math.log(2) * math.sqrt(0.15), rel=1e-5)


@pytest.mark.parametrize("name", ["SmoothL1", "RelativeError", "Scale", "ErrorVariance", "SiLog"])
def test_a_term_is_per_image_and_survives_zeros(name):
    term = getattr(losses, name)()
    guess = torch.cat([GUESS, GUESS, 0 * GUESS]).requires_grad_()
    values = term(guess, {"depth": torch.cat([TRUTH, 0 * TRUTH, TRUTH])}, 0)
    values.sum().backward()
    assert values[:2].tolist() == pytest.approx([float(term(GUESS, {"depth": TRUTH}, 0)), 0])
    assert guess.grad.isfinite().all()
    assert guess.grad[2].abs().sum() > 0


def test_the_metrics_have_their_closed_forms():
    truth = torch.tensor([[2.0, 4, 0, 100]])
    errors = PLAIN.errors(torch.tensor([[3.0, 4, 9, 50]]), truth)
    expected = {"abs_rel": 0.25, "sq_rel": 0.25, "rmse": 0.5**0.5, "rel_error_percent": 100 / 3}
    expected |= {"rmse_log": math.log(1.5) / 2**0.5, "silog": 50 * math.log(1.5)}
    expected |= {"log10": math.log10(1.5) / 2, "irmse": 1000 / 6 / 2**0.5}
    assert errors == pytest.approx(expected | {"delta1": 0.5, "delta2": 1, "delta3": 1})
    scaled = EvalProtocol(0.001, 80, "none", median_scaling=True, size=(2, 4))
    assert scaled.errors(truth * 7, truth)["abs_rel"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("crop", "size", "window"),
    [
        ("garg", (375, 1242), (153, 371, 44, 1197)),
        ("eigen", (375, 1242), (124, 342, 44, 1197)),
        ("nyu", (480, 640), (45, 471, 41, 601)),
        ("nyu", (240, 320), (22, 235, 20, 300)),
        ("kitti_benchmark", (375, 1242), (23, 375, 13, 1229)),
    ],
)
def test_the_crops_are_the_papers(crop, size, window):
    assert crop_window(crop, *size) == (slice(*window[:2]), slice(*window[2:]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("nyu_small", (0.3250, 0.9990, 0.4708)), ("dfd_indoor", (0.3308, 1.0225, 0.4084))],
)
def test_the_mean_map_scores_as_published(real_data, name, expected):
    task, root = Depth(), real_data / "depth" / name
    mean = torch.stack([sample["depth"] for sample in DepthPairs(root, "train", scale=1000)]).mean(
        dim=0
    )
    figures = task.summarize(
        [task.measure({"depth": mean}, s) for s in DepthPairs(root, "val", scale=1000)]
    )
    found = [figures[metric] for metric in ("abs_rel", "rmse", "delta1")]
    assert found == pytest.approx(expected, abs=5e-5)


@given(st.integers(0, 2**32))
def test_no_transform_blends_depths_or_parts_them_from_the_image(seed):
    seed_host(seed)
    depth = torch.full((60, 90), 3.0)
    depth[:, 30:] = 7
    image = Image.fromarray(np.uint8(depth * 30)).convert("RGB")
    sample = {"image": image, "depth": depth * (torch.rand(60, 90) < 0.5)}
    steps = [
        transforms.RandomRotation(20),
        transforms.RandomScale((50, 70)),
        transforms.RandomFlip(),
    ]
    for step in [*steps, transforms.RandomCrop(44), transforms.Resize((31, 57), with_depth=True)]:
        sample = step(sample)
    depth, shade = sample["depth"], torch.tensor(np.array(sample["image"])[..., 0])
    assert set(depth.unique().tolist()) <= {0, 3, 7}
    assert ((shade > 150) == (depth == 7))[depth > 0].float().mean() > 0.93


def test_eval_and_predict_of_a_run(cli, tmp_path):
    cli(*TINY_DEPTH, "dataset._target_=hard_cases.OddDepthsMissing", "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert result["reports"]["val"]["images_left_out"] == 2
    assert result["reports"]["val"]["protocol"]["max_depth"] == 10
    cli("eval", "run", "eval.batch_size=1", "hydra.run.dir=singly")
    assert result_of(tmp_path / "singly")["metrics"] == pytest.approx(result["metrics"], 1e-4)
    assert "None of the 5 images" in cli("eval", "run", "dataset.missing=1", status=2)

    Image.new("RGB", (101, 57), "teal").save(tmp_path / "room.jpg")
    maps = []
    for scale in (256, 1000):
        cli(
            "predict",
            "run",
            "room.jpg",
            "--out",
            scale,
            f"task.png_scale={scale}",
            "task.colormap=bone",
        )
        listing = json.loads((tmp_path / f"{scale}/predictions.json").read_text())
        levels = np.array(Image.open(tmp_path / str(scale) / listing["predictions"][0]["depth"]))
        assert (levels.dtype, levels.shape) == (np.uint16, (57, 101))
        maps.append(levels / listing["units_per_metre"])
    np.testing.assert_allclose(*maps, atol=0.003)
    assert 1 < maps[0].mean() < 10


def test_a_run_predicts_in_its_files_unit_and_names_what_it_dropped(cli, tmp_path):
    for split in ("train", "val"):
        files = {f"rgb/{n}.png": None for n in range(4 + (split == "train"))}
        put(tmp_path / split, files | {f"depth/{n}.png": depth_map(4000) for n in range(4)})
    data = ["dataset=depth_pairs", "dataset.root=.", "dataset.scale=2000", "data.overfit=true"]
    cli(*TINY_DEPTH[:-2], *data, "hydra.run.dir=run")
    examples = {"train": {"images without a label file": ["train/rgb/4.png"]}}
    assert result_of(tmp_path / "run")["dropped_examples"] == examples
    cli("predict", "run", "val/rgb/0.png", "--out", "out")
    assert json.loads((tmp_path / "out/predictions.json").read_text())["units_per_metre"] == 2000


def test_a_segmentation_checkpoint_of_the_trunk_is_the_start(cli, tmp_path):
    trunk = torchvision.models.resnet18().state_dict()
    weights = {f"backbone.{name}": value for name, value in trunk.items() if "fc" not in name}
    torch.save({"model": weights | {"classifier.weight": torch.ones(19)}}, tmp_path / "seg.pth")
    words = ["model=fpn_aspp_resnet50", "model.encoder=resnet18", "model.pretrained=false"]
    words += [
        "dataset=shape_depth",
        "dataset.eval_samples=1",
        "transforms.size=32",
        "train.epochs=0",
    ]
    words += ["init.weights=seg.pth", "init.rename=[[backbone.,encoder.net.]]", "log.model=true"]
    assert "Dropout2d" in cli(
        *words, "init.fresh=[decoder,head]", "init.ignore=classifier", "hydra.run.dir=run"
    )
    saved = load_file(tmp_path / "run/model.safetensors")
    assert torch.equal(saved["encoder.net.layer4.1.conv2.weight"], trunk["layer4.1.conv2.weight"])
