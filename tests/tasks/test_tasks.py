"""What every task owes: the same bits, `check`, and recipes that compose."""

import signal

import pytest
from harness import (
    ROOT,
    TINY_DENSE,
    TINY_DEPTH,
    TINY_DETECTION,
    TINY_SPARSE,
    USER_CODE,
    outcome_of,
    result_of,
    strike,
    tensorboard_of,
)

import expframe
from expframe.config.resolve import resolve
from expframe.config.schema import tasks_of
from expframe.data.dataset import SeededIndex
from expframe.distributed.group import Group
from expframe.launch.preflight import _check_components
from expframe.workflows.parts import build_objective, build_parts, build_terms

EMPTY_SHARD = ["sampler=sequential", "dataset._target_=hard_cases.OddImagesEmpty"]
SMALL_RCNN = "+model.detector={rpn_post_nms_top_n_train:16,rpn_post_nms_top_n_test:16}"
RECIPES = {
    "ssd": [*TINY_DETECTION, *EMPTY_SHARD, "transforms=ssd", "train.larc=0.02"],
    "faster_rcnn": [
        *TINY_DETECTION,
        *EMPTY_SHARD,
        "model=faster_rcnn",
        SMALL_RCNN,
    ],
    "depth": [*TINY_DEPTH, "transforms=depth", "dataset._target_=hard_cases.OddDepthsMissing"],
    "sgm": [*TINY_SPARSE, "sampler=sequential", "dataset._target_=hard_cases.FewKeypoints"],
    "pdcnet": [*TINY_DENSE, "model=pdcnet", "dataset.perturb=true"],
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.long
def test_one_hash_on_two_ranks_and_after_a_kill(cli, tmp_path, recipe):
    words = [*recipe, "train.shards=2", "checkpoint.every_steps=2"]
    cli(*words, "hydra.run.dir=one")
    words += ["ranks=2", "train.workers=1", *strike(3, "kill_run"), "hydra.run.dir=two"]
    cli(*words, status=-signal.SIGKILL)
    assert "Resuming after step 2" in cli(*words)
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    assert result_of(tmp_path / "two")["reports"] == result_of(tmp_path / "one")["reports"]
    assert tensorboard_of(tmp_path / "two").Images("samples/0")


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("conf/experiment/*.yaml")))
def test_a_recipe_names_only_arguments_that_its_parts_take(name):
    root = [] if name.startswith("demo_") else ["dataset.root=."]
    root += ["data.mix.warps.root=."] * (name == "pdcnet_stage2")
    config = expframe.compose(f"experiment={name}", *root)
    _check_components([config])
    assert config.task["name"] in tasks_of(config.dataset)


def test_a_recipes_own_model_and_data_settings_go_with_them():
    other_model = expframe.compose("experiment=nyu_quick", "model=fpn_aspp_mobilenetv2")
    assert (other_model.model["encoder"], other_model.parameter_groups) == ("mobilenetv2_100", {})
    assert list(expframe.compose("experiment=coco_ssd300", "model=faster_rcnn").loss) == [
        "detector"
    ]
    other_data = expframe.compose("experiment=glunet_quick", "dataset=hpatches_flow").dataset
    assert other_data == expframe.compose("model=dis", "dataset=hpatches_flow").dataset
    assert "cameras" not in expframe.compose("experiment=kitti_overfit", "dataset=nyu").dataset


def test_a_holdout_keeps_a_pictures_views_together():
    config = expframe.compose(*TINY_SPARSE, "data.holdout=0.25")
    train, val = (
        expframe.build_dataset(config, s).sources[0].indices % 4 for s in ("train", "val")
    )
    assert (len(set(train)), len(set(val)), len({*train, *val})) == (3, 1, 4)


def test_torchvisions_flip_is_refused_where_labels_would_stay_behind(cli):
    flip = "transforms.train=[{_target_:torchvision.transforms.RandomHorizontalFlip}]"
    assert "transforms.train.0 would move the pixels" in cli("check", *TINY_DEPTH, flip, status=2)
    assert "transforms.eval.0" in cli("check", *TINY_DEPTH, "transforms=photos", status=2)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_step_in_mixed_precision_is_near_the_full_one(monkeypatch, recipe):
    monkeypatch.syspath_prepend(USER_CODE)
    losses = []
    for precision in ("bf16", "fp32"):
        config = resolve(expframe.compose(*recipe, f"train.precision={precision}"), local_ranks=1)
        parts = build_parts(config, Group())
        objective = build_objective(parts, build_terms(config, parts.splits.facts))
        samples = [parts.splits.train[SeededIndex(index, index)] for index in (0, 2, 4)]
        batch = parts.trained.task.collate(samples)
        loss = sum(objective(batch, 0, 3).values()).mean()
        loss.backward()
        losses.append(loss.item())
        assert len(parts.validation.evaluator.predict(parts.model, batch)) == 3
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.15)
