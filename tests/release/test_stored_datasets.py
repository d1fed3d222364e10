"""Stored configs keep what their data sets' defaults meant, and their commands still find them."""

import signal

import pytest
import yaml
from file_makers import put
from harness import TINY_DETECTION, result_of, strike

import expframe
from expframe.config.identity import result_changes, with_stored_defaults
from expframe.config.stored import config_from_stored, config_to_stored

NEW_KEYS = ("accept", "class_case", "columns", "separator", "keep_parents")
OLD_DEFAULTS = {"bad_boxes": "drop", "one_based": False}


def as_released(content):
    node = {k: OLD_DEFAULTS.get(k, v) for k, v in content["dataset"].items() if k not in NEW_KEYS}
    return content | {"format": 3, "dataset": node}


@pytest.mark.parametrize(
    ("words", "kept", "other"),
    [
        ("model=ssd dataset=voc", {"one_based": False}, "one_based=true"),
        ("model=fpn_aspp_resnet50 dataset=depth_pairs", {"scale": "by_type"}, "scale=256"),
        ("model=mlp dataset=image_folder", {}, "class_case=merge"),
    ],
)
def test_a_new_default_is_no_change_and_another_value_is(words, kept, other):
    today = expframe.compose(*words.split())
    stored = config_from_stored(as_released(config_to_stored(today)), "", "")
    for _ in range(2):  # a resume writes the config again
        assert result_changes(stored, today) == {}
        stored = with_stored_defaults(today, stored)
        assert stored.dataset.items() >= kept.items()
    changed = expframe.compose(*words.split(), f"dataset.{other}")
    assert list(result_changes(stored, changed)) == [f"dataset.{other.partition('=')[0]}"]


@pytest.mark.long
def test_a_killed_run_goes_on_with_the_data_that_it_began_with(cli, tmp_path):
    """It has a parent category as a class, and an inverted box. A new run would have neither."""
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [9, 9, side, 9]} for side in (9, -5)]
    content = {
        "categories": [{"id": 0, "name": "all"}, {"id": 1, "name": "nut", "supercategory": "all"}],
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(8)],
        "annotations": boxes,
    }
    for split in ("train", "val"):
        put(tmp_path / "set", {f"{split}/{n}.png": None for n in range(8)})
        put(tmp_path / "set" / split, {"a.json": content})
    words = [*TINY_DETECTION[:-2], "dataset=coco", "dataset.root=set", "hydra.run.dir=run"]
    words += ["train.epochs=2", *strike(3, "kill_run")]
    cli(*words, "dataset.keep_parents=true", "dataset.bad_boxes=drop", status=-signal.SIGKILL)
    file = tmp_path / "run/config.yaml"
    file.write_text(yaml.safe_dump(as_released(yaml.safe_load(file.read_text()))))
    (tmp_path / "run/identity.json").unlink()
    assert "Resuming after step 2" in cli(*words)
    assert result_of(tmp_path / "run")["dropped"]["val"] == {"boxes inverted": 1}
