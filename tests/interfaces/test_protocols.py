"""What a data set or a model may offer, and near misses of those names."""

import pytest
from harness import TINY

SOURCE = """
from expframe.tasks.classification.models import ResNet9
from expframe.tasks.classification.shapes import Shapes

class Data(Shapes):
    holdout_group = aspect_ratio = [1.0] * 110
    describes = None

class Net(ResNet9):
    parallel_plans = None
"""


@pytest.mark.parametrize(
    ("overrides", "status", "found", "wanted"),
    [
        (["data.holdout=0.2"], 2, "holdout_group", "holdout_groups"),
        (["sampler=aspect_ratio"], 2, "aspect_ratio", "aspect_ratios"),
        (["ranks=2", "parallel.tensor.size=2"], 2, "parallel_plans", "parallel_plan"),
        (["train.max_steps=1"], 0, "describes", "describe"),
    ],
)
def test_a_near_miss_is_named(cli, tmp_path, overrides, status, found, wanted):
    (tmp_path / "mine.py").write_text(SOURCE)
    output = cli(
        *TINY, "dataset._target_=mine.Data", "model._target_=mine.Net", *overrides, status=status
    )
    assert f"has '{found}', and expframe looks for '{wanted}'" in output
