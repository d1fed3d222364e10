"""SSD against the published figures, and against plain loops."""

import math

import pytest
import torch
from harness import count_parameters
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, box_iou, nms

from expframe.tasks.detection import transforms
from expframe.tasks.detection.default_boxes import decode, encode
from expframe.tasks.detection.losses import MultiBox, match
from expframe.tasks.detection.ssd import SSD, SSD300
from expframe.tasks.detection.suppression import NonMaxSuppression
from expframe.utils.seeding import seed_host

seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def defaults():
    with torch.no_grad():
        output = SSD300(80, "resnet18").eval()(torch.zeros(1, 3, 300, 300))
    assert (output["offsets"].shape, output["logits"].shape) == ((1, 4, 8732), (1, 81, 8732))
    return output["defaults"]


def random_boxes(count):
    corner = torch.rand(count, 2) * 0.6
    return torch.cat([corner, corner + 0.01 + torch.rand(count, 2) * 0.39], dim=1)


@pytest.mark.parametrize(
    ("depth", "count"),
    [(18, 14_048_310), (34, 19_975_222), (50, 22_894_902), (101, 41_887_030), (152, 57_530_678)],
)
def test_ssd300_has_the_published_size(depth, count):
    with torch.device("meta"):
        assert count_parameters(SSD300(80, f"resnet{depth}")) == count


def test_ssd300s_trunk_keeps_its_stride_without_resizing():
    trunk = SSD300(1, "resnet18").features.backbone
    assert trunk.net(torch.zeros(1, 3, 300, 300))[0].shape == (1, 256, 38, 38)


def test_the_default_boxes_are_the_published_ones(defaults):
    expected = [
        [0.0133, 0.0133, 0.07, 0.07],
        [0.0133, 0.0133, 0.1025, 0.1025],
        [0.5, 0.5, 0.6152, 1],
    ]
    torch.testing.assert_close(defaults[[0, 1444, 8731]], torch.tensor(expected), atol=5e-5, rtol=0)
    sums = defaults.double().sum(dim=0)
    assert (float(sums[0]), float(sums[2])) == pytest.approx((4443.1467, 1171.9677), abs=1e-3)


def test_the_loss_of_zero_outputs_is_the_published_one(defaults):
    box, label = torch.tensor([[0.1, 0.2, 0.5, 0.7]]), torch.tensor([3])
    assert (match([box], [label], defaults)[1] == 4).sum() == 12
    output = {"offsets": torch.zeros(2, 4, 8732), "logits": torch.zeros(2, 81, 8732)}
    batch = {"image": torch.zeros(2, 3, 300, 300), "boxes": [box * 300, box[:0]]}
    arguments = (output | {"defaults": defaults}, batch | {"labels": [label, label[:0]]}, 0)
    assert MultiBox(min_negatives=0)(*arguments).tolist() == pytest.approx([20.4321, 0], abs=1e-4)
    expected = [4 * math.log(81), 3 * math.log(81)]
    assert MultiBox(box_weight=0)(*arguments).tolist() == pytest.approx(expected)


@given(seeds)
def test_batched_matching_equals_a_loop(defaults, seed):
    seed_host(seed)
    boxes = [random_boxes(count) for count in (3, 0, 1)]
    _, classes = match(boxes, [torch.arange(len(own)) for own in boxes], defaults)
    for own, found in zip(boxes, classes, strict=True):
        expected = torch.zeros(8732, dtype=torch.long)
        if len(own):
            overlaps = box_iou(own, box_convert(defaults, "cxcywh", "xyxy"))
            expected = (overlaps.argmax(dim=0) + 1) * (overlaps.amax(dim=0) > 0.5)
            for number in overlaps.amax(dim=1).argsort():
                expected[overlaps[number].argmax()] = number + 1
        assert torch.equal(found, expected)


@given(seeds)
def test_decoding_undoes_encoding(defaults, seed):
    seed_host(seed)
    boxes, own = random_boxes(50), defaults[torch.randint(8732, [50])]
    torch.testing.assert_close(decode(encode(boxes, own), own), boxes)


@given(seeds)
def test_suppression_equals_a_loop_over_the_classes(seed):
    seed_host(seed)
    boxes, scores = random_boxes(60) * 300, torch.rand(3, 60)
    (found,) = NonMaxSuppression(min_score=0.3, max_detections=180)(boxes[None], scores[None])
    for label, own in enumerate(scores):
        kept = [n for n in nms(boxes, own, 0.5) if own[n] > 0.3]
        assert torch.equal(found["boxes"][found["labels"] == label], boxes[kept,])


def test_voting_averages_by_score():
    boxes, scores = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 12]]]), torch.tensor([[[0.6, 0.2]]])
    (found,) = NonMaxSuppression(vote_iou=0.7)(boxes, scores)
    assert found["boxes"].tolist() == [pytest.approx([0, 0, 10, 10.5])]


@pytest.mark.parametrize("backbone", ["mobilenetv3_small_050", "convnext_atto", "test_vit"])
def test_ssd_stands_on_any_backbone_at_any_size(backbone):
    model = SSD(2, backbone, image_size=(96, 144), min_score=0.99).eval()
    with torch.no_grad():
        output = model(images := torch.rand(1, 3, 96, 144))
        assert output["logits"].shape == (1, 3, len(output["defaults"]))
        assert len(output["defaults"]) >= 4 * (12 * 18 + 6 * 9 + 3 * 4)
        assert model.detect(images)[0]["boxes"].shape[1] == 4


@given(seeds)
def test_boxes_stay_on_their_objects(seed):
    seed_host(seed)
    image = Image.new("RGB", (120, 80))
    image.paste("white", (30, 10, 70, 50))
    sample = {"image": image, "boxes": [[30, 10, 70, 50]], "labels": [0]}
    steps = [transforms.Resize((160, 180)), transforms.RandomFlip(0.5, 0.5)]
    for step in [*steps, transforms.RandomIoUCrop(), transforms.Resize(100, keep_aspect=True)]:
        sample = step(sample)
    seen = sample["image"].convert("L").point(lambda value: 255 * (value > 127)).getbbox()
    assert sample["boxes"][0].tolist() == pytest.approx(seen, abs=1)
