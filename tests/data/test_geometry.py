"""Pixels and labels stay together through any chain of geometry."""

import random

import numpy as np
import pytest
import torch
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from expframe import InputError, SampleTransform
from expframe.data import image_tensor, open_image
from expframe.data.pipeline import Pipeline

OWN = "expframe.data.transforms."
SIDES = st.lists(st.integers(48, 128), min_size=2, max_size=2)


def node(name, **arguments):
    return {"_target_": name if "." in name else OWN + name, **arguments}


STEPS = st.one_of(
    st.builds(node, st.just("Resize"), size=SIDES, keep_aspect=st.booleans()),
    st.builds(node, st.just("RandomResizedCrop"), size=SIDES, scale=st.just([0.6, 1])),
    st.builds(node, st.just("expframe.tasks.depth.transforms.RandomScale"), size=SIDES),
    st.just(node("expframe.tasks.detection.transforms.RandomIoUCrop", min_side=0.7)),
    st.just(node("CenterSquare", size=1)),
    st.just(node("RandomCrop", size=44)),
    st.just(node("RandomFlip", vertical=0.5)),
    st.just(node("RandomRotation", degrees=40, probability=1)),
    st.just(node("expframe.tasks.depth.transforms.Resize", size=90, with_depth=True)),  # not fused
)


def spot(size, centre, sigma):
    """A bright mark on grey, which is also the colour outside an image."""
    x, y = np.meshgrid(*map(np.arange, size))
    glow = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * sigma**2))
    return Image.fromarray((128 + 127 * glow).round().astype(np.uint8)).convert("RGB")


def centre_of(weights):
    """(x, y), or None if the mark is out of view or at the border."""
    weights = np.asarray(weights, np.float64)
    if not weights.any() or weights[[0, -1]].any() or weights[:, [0, -1]].any():
        return None
    return (np.indices(weights.shape)[::-1] * weights).sum(axis=(1, 2)) / weights.sum()


def mark_in(image):
    return centre_of((image_tensor(image)[1].numpy() - 0.6).clip(0))


def run(nodes, sample, seed, for_training=True):
    random.seed(seed)
    try:
        return Pipeline("t", nodes, 32, for_training)(sample)
    except InputError as error:
        if "smaller than the crop" in str(error):
            reject()
        raise


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=1, max_size=4), st.integers(0, 2**32), st.booleans())
def test_a_mark_and_its_labels_agree_to_half_a_pixel(nodes, seed, for_training):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(120, 200, (2, 2))
    first, second = (size * rng.uniform(0.42, 0.58, 2) for size in sizes)
    intrinsics = np.array([[150, 0, 70.0], [0, 160, 80], [0, 0, 1]])
    point = 3 * np.linalg.inv(intrinsics) @ [*first, 1]
    box = [[*(first + 0.5 - 4), *(first + 0.5 + 4)]]
    sample = {"image0": spot(sizes[0], first, 3), "image1": spot(sizes[1], second, 3)}
    sample |= {"boxes0": box, "labels0": [7], "keypoints0": [first], "keypoints1": [second]}
    sample |= {
        "K0": intrinsics,
        "flow": np.zeros((2, *sizes[0][::-1])) + (second - first)[:, None, None],
    }
    sample |= {
        "homography": np.array(
            [[1, 0, (second - first)[0]], [0, 1, (second - first)[1]], [0, 0, 1]]
        )
    }
    sample["depth0"] = np.asarray(sample["image0"], np.float32)[..., 0] - 128

    moved = run(nodes, sample, seed, for_training)
    mark, partner = mark_in(moved["image0"]), mark_in(moved["image1"])
    assume(mark is not None and partner is not None)
    projection, (corners,) = moved["K0"] @ point, moved["boxes0"]
    assume((corners[:2] > 0).all() and (corners[2:] < moved["image0"].size).all())
    for label in (
        moved["keypoints0"][0],
        projection[:2] / projection[2],
        corners.reshape(2, 2).mean(0) - 0.5,
    ):
        assert np.abs(label - mark).max() < 0.5
    assert np.abs(moved["keypoints1"][0] - partner).max() < 0.5
    assert np.abs((moved["homography"] @ [*mark, 1])[:2] - partner).max() < 0.5

    (x, y), (dx, dy) = mark.astype(int), mark % 1
    cell = moved["flow"][:, y : y + 2, x : x + 2].numpy()
    assert moved["valid"][y : y + 2, x : x + 2].all()
    assert np.abs(mark + cell @ [1 - dx, dx] @ [1 - dy, dy] - partner).max() < 0.5
    # Depth is copied from the nearest pixel, which is up to half of an input's pixel off each time.
    if (deepest := centre_of((moved["depth0"] - 25).clip(0))) is not None:
        assert np.abs(deepest - mark).max() < 1
    assert set(np.unique(moved["depth0"])) <= set(np.unique(sample["depth0"]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(1600, 1200), (1603, 1205)])
def test_a_reduced_decoding_keeps_the_mark_in_place(tmp_path, orientation, size):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    spot(size, (700, 650), 30).save(tmp_path / "a.jpg", quality=95, exif=tags)
    upright = mark_in(open_image(tmp_path / "a.jpg"))
    nodes = [node("RandomResizedCrop", size=96, scale=[0.8, 1]), node("RandomFlip", vertical=0.5)]
    for seed in range(3):
        image, decoded = open_image(tmp_path / "a.jpg"), []
        decode = image.decode
        image.decode = lambda n, log=decoded, decode=decode: (log.append(n), decode(n))[1]
        for for_training in (True, False):
            moved = run(nodes, {"image": image, "keypoints": [upright]}, seed, for_training)
            assert np.abs(moved["keypoints"][0] - mark_in(moved["image"])).max() < 0.1
        assert decoded == [8 if orientation == 1 or size == (1600, 1200) else 1, 1]


def test_a_chain_resamples_once():
    """Shrinking, and then enlarging again, would blur noise."""
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    nodes = [
        node("Resize", size=20),
        node("RandomFlip", horizontal=1),
        node("Resize", size=[60, 80]),
    ]
    assert np.array_equal(run(nodes, {"image": Image.fromarray(noise)}, 0)["image"], noise[:, ::-1])


@pytest.mark.parametrize("for_training", [False, True])
def test_a_resize_is_pillows(for_training):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 110, 3), np.uint8))
    nodes = [node("CenterSquare"), node("Resize")]
    expected = photo.crop((17, 0, 92, 75)).resize((32, 32), Image.Resampling.BILINEAR)
    found = run(nodes, {"image": photo}, 0, for_training)["image"]
    assert np.abs(np.asarray(found, int) - expected).max() <= for_training


def test_a_crop_drops_an_object_with_all_that_belongs_to_it():
    masks = torch.zeros(2, 40, 100, dtype=torch.bool)
    masks[0, :, :10], masks[1, 10:20, 25:50] = True, True
    sample = {"image": Image.new("RGB", (100, 40)), "boxes": [[0, 0, 10, 40], [25, 10, 50, 20]]}
    sample |= {"labels": torch.tensor([4, 5]), "crowd": [True, False], "masks": masks}
    moved = run([node("CenterSquare")], sample, 0)
    assert moved["boxes"].tolist() == [[0, 10, 20, 20]]
    assert (moved["labels"].tolist(), moved["crowd"].tolist()) == ([5], [False])
    assert torch.equal(moved["masks"], masks[1:, :, 30:70])


def test_boxes_follow_a_plain_resize():
    sample = {"image": Image.new("RGB", (100, 40)), "frame": (100, 40), "boxes": [[10, 10, 50, 20]]}
    moved = run([node("torchvision.transforms.Resize", size=[80, 50])], sample, 0)
    assert moved["boxes"].tolist() == [[5, 20, 25, 40]]


class ResizesOnlyTheImage(SampleTransform):
    def __call__(self, sample):
        return sample | {"image": sample["image"].resize((10, 10))}


def test_what_would_leave_labels_behind_is_refused():
    sample = {"image": Image.new("RGB", (100, 40)), "frame": (100, 40), "boxes": [[10, 10, 50, 20]]}
    with pytest.raises(InputError, match="changes the image's size and not its boxes"):
        run([node(f"{__name__}.ResizesOnlyTheImage")], sample, 0)
    with pytest.raises(InputError, match="Put its channels first"):
        run([node("Resize")], sample | {"mask": np.zeros((40, 100, 3))}, 0)
    with pytest.raises(InputError, match=r"t\.0 would move the pixels"):
        Pipeline("t", [node("CenterSquare")], 32, for_training=False).require_labels_to_follow()


@pytest.mark.parametrize("size", [70, 40])
def test_a_rotated_image_is_as_sharp_as_an_upright_one(size):
    noise = {
        "image": Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8))
    }
    chains = ([node("RandomRotation", probability=p), node("Resize", size=size)] for p in (0, 1))
    upright, rotated = (
        np.asarray(run(nodes, noise, 0)["image"])[8:-8, 8:-8].std() for nodes in chains
    )
    assert rotated == pytest.approx(upright, rel=0.1)
