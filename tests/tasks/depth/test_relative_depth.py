"""Alignment, flip averaging and the point cloud."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from expframe import InputError
from expframe.tasks import Depth

TRUTH = 1 + 8 * torch.rand(12, 16, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def scores(prediction, truth=TRUTH, **options):
    task = Depth(**options)
    return task.summarize([task.measure({"depth": prediction}, {"depth": truth})])


@given(st.floats(0.1, 50), st.floats(-3, 3))
def test_a_scale_and_a_shift_cost_nothing_under_their_own_alignment(scale, shift):
    predictions = {"depth": TRUTH * scale + shift, "disparity": 1 / (scale / TRUTH + shift)}
    for align, prediction in predictions.items():
        assert scores(prediction, align=align)["abs_rel"] == pytest.approx(0, abs=1e-6)


def test_another_alignment_does_not_undo_a_shift_in_disparity():
    shifted = 1 / (3 / TRUTH + 2)
    assert scores(shifted, align="depth")["abs_rel"] > 0.1
    assert scores(shifted, median_scaling=True)["abs_rel"] > 0.1
    with pytest.raises(InputError, match="median_scaling=false"):
        Depth(align="depth", median_scaling=True)


def test_flipping_averages_away_a_bias_to_one_side():
    image, ramp = torch.rand(1, 3, 4, 5) + 1, torch.linspace(-0.5, 0.5, 5)
    (found,) = Depth(flip=True).predict(lambda x: x[:, 0] + ramp, {"image": image, "frame": [0]})
    torch.testing.assert_close(found["depth"], image[0, 0])


def test_predict_writes_metres_and_a_point_cloud(tmp_path):
    Image.new("RGB", (16, 12), (9, 8, 7)).save(photo := tmp_path / "room.png")
    predictions = {str(photo): {"depth": TRUTH.float(), "frame": (16, 12)}}
    Depth(intrinsics=(10, 20, 8, 6)).write_predictions(predictions, tmp_path)
    (row,) = json.loads((tmp_path / "predictions.json").read_text())["predictions"]
    np.testing.assert_array_equal(np.load(tmp_path / row["metres"]), TRUTH.float())
    header, content = (tmp_path / row["points"]).read_bytes().split(b"end_header\n")
    assert b"element vertex 192\n" in header
    point, colour = np.frombuffer(content, "3<f4, 3u1")[16 * 2 + 3]
    assert point == pytest.approx(float(TRUTH[2, 3]) * np.array([-0.5, -0.2, 1]))
    assert colour.tolist() == [9, 8, 7]
    with pytest.raises(InputError, match=r"task\.intrinsics does not fit"):
        Depth(intrinsics=(500, 500, 320, 240)).write_predictions(predictions, tmp_path)
