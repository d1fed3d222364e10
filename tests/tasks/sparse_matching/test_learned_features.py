"""Keypoints from kornia's networks and from the user's own."""

import shutil

import cv2
import kornia.feature
import numpy as np
import pytest
import torch
from harness import TINY_SPARSE, USER_CODE, outcome_of, result_of
from PIL import Image

from expframe import InputError
from expframe.data.cache import Cache
from expframe.tasks.sparse_matching.homographies import ShapePairs
from expframe.tasks.sparse_matching.task import SparseMatching

IMAGE = ShapePairs("val", size=100)[0]["image0"].crop((0, 0, 100, 70))


def kornias(kind):
    """A network with random weights, those as its authors save them, and its features."""
    torch.manual_seed(0)
    image = torch.tensor(np.array(IMAGE)).expand(1, 3, -1, -1) / 255
    if kind == "aliked":
        net = kornia.feature.ALIKED("aliked-t16", max_num_keypoints=40).eval()
        return net.state_dict(), vars(net(image)[0])
    if kind == "disk":
        net = kornia.feature.DISK().eval()
        return {"extractor": net.state_dict()}, vars(net(image, 40, pad_if_not_divisible=True)[0])
    net = kornia.feature.XFeat().eval()
    net.net.keypoint_head[-1].weight *= 3000  # or no place would stand out
    return net.net.state_dict(), net.detectAndCompute(image, 40)[0]


@pytest.mark.parametrize("kind", ["aliked", "disk", "xfeat"])
@torch.no_grad()
def test_features_are_kornias_from_the_authors_kind_of_file(tmp_path, kind):
    weights, expected = kornias(kind)
    torch.save(weights, file := tmp_path / "weights.pth")
    extract = SparseMatching(kind, features_weights=str(file)).extractor
    found = extract(IMAGE, 40, use_cache=False)
    assert len(found["keypoints"]) == len(expected["keypoints"]) > 5
    order = torch.cdist(torch.tensor(found["keypoints"]), expected["keypoints"]).argmin(dim=1)
    for key in ("keypoints", "descriptors"):
        np.testing.assert_allclose(found[key], expected[key][order], atol=1e-4)
    assert (np.diff(found["scores"]) <= 0).all()
    assert (extract(Image.new("L", (3, 1)), 40, use_cache=False)["keypoints"] < [3, 1]).all()
    with pytest.raises(InputError, match="are not weights of"):
        SparseMatching("disk" if kind == "aliked" else "aliked", features_weights=str(file))


def test_the_cache_tells_networks_by_their_weights_and_arguments(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(USER_CODE)
    monkeypatch.setattr("expframe.tasks.sparse_matching.features.cache", cache := Cache())
    cache.open(tmp_path, budget=1e7)
    from own_features import Peaks, Transposed

    for seed, stride in [(0, 1), (0, 1), (1, 1), (0, 2)]:
        torch.manual_seed(seed)
        (network := Peaks()).filters.stride = stride
        SparseMatching(network).extractor(IMAGE, 20, use_cache=True)
    assert len(list(tmp_path.glob("*/*"))) == 3
    with pytest.raises(InputError, match=r"Transposed gave .*\(128, 20\)"):
        SparseMatching(Transposed()).extractor(IMAGE, 20, use_cache=False)


@pytest.mark.long
def test_a_run_on_own_features_is_exact_and_knows_their_file(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(USER_CODE)
    from own_features import Peaks

    words = [*TINY_SPARSE, "task.features={_target_:own_features.Peaks}", "train.shards=2"]
    cli(*words, "task.cache=false", "hydra.run.dir=one")
    cli(*words, "task.cache=false", "ranks=2", "train.workers=1", "hydra.run.dir=two")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")

    torch.save(Peaks().state_dict(), file := tmp_path / "peaks.pth")
    words += ["hydra.run.dir=run"]
    cli(*words, "task.features_weights=peaks.pth")
    shutil.copy(file, tmp_path / "moved.pth")
    torch.save(Peaks().state_dict(), file)
    assert "task.features_weights" in cli(*words, "task.features_weights=peaks.pth", status=2)
    assert "is not the file that the run was made with" in cli("eval", "run", status=2)
    cli("eval", "run", "task.features_weights=moved.pth", "hydra.run.dir=again")
    assert result_of(tmp_path / "again")["metrics"] == result_of(tmp_path / "run")["metrics"]


def test_keys_that_would_do_nothing_are_refused():
    with pytest.raises(InputError, match=r"Drop task\.features_weights"):
        SparseMatching("sift", features_weights="any.pth")
    with pytest.raises(InputError, match="contrast_threshold"):
        SparseMatching("aliked", contrast_threshold=0.01)


def test_lightglues_sift_has_opencvs_scales_and_one_keypoint_a_pixel():
    found = SparseMatching("rootsift_lightglue").extractor(IMAGE, 500, use_cache=False)
    points = cv2.SIFT.create(500, nOctaveLayers=4).detect(np.array(IMAGE))
    cells = {(round(p.pt[0] - 0.5), round(p.pt[1] - 0.5)) for p in points}
    assert len(found["keypoints"]) == len(cells) < len(points)
    best = max(points, key=lambda point: (point.response, -point.angle))
    first = [*found["keypoints"][0], found["scales"][0], found["orientations"][0]]
    assert first == pytest.approx([*best.pt, best.size, np.radians(best.angle)])
