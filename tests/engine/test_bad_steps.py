"""Numbers that are not finite, spikes, and samples that cannot be read."""

import pytest
import torch
from harness import TINY, checkpoints_of, logged, outcome_of, result_of, strike

FLAWED = ["dataset._target_=faults.Flawed", "sampler=sequential", "train.shards=4"]
FLAWED += ["train.batch_size=16"]  # sample 17 is in the second step of each epoch


def with_term(kind):
    return [*FLAWED, "+dataset.flaw=term", f"+loss.odd={{_target_:faults.flawed_term,kind:{kind}}}"]


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("kind", ["loss", "gradient"])
def test_a_bad_step_names_step_term_and_sample(cli, kind, ranks):
    output = cli(*TINY, *with_term(kind), f"ranks={ranks}", "launch.restarts=2", status=1)
    assert output.count(f"The {kind} is not finite at step 2: term 'odd' on scene-17.png.\n") == 1
    assert "Traceback" not in output


def test_a_bad_input_is_told_from_the_neighbours_that_batch_norm_spoils(cli):
    nan = (
        "transforms.train=[{_target_:torchvision.transforms.ToTensor},{_target_:faults.NanPixels}]"
    )
    output = cli(*TINY, *FLAWED, "+dataset.flaw=pixels", nan, "ranks=2", status=1)
    assert "step 2: term 'cross_entropy' on scene-17.png.\n" in output


@pytest.mark.parametrize(
    ("kind", "where"), [("'nan'", "output"), ("'-inf'", "output"), ("gradient", "backward pass")]
)
def test_a_nan_on_the_second_rank_is_named_with_its_module(cli, kind, where):
    mark = "{_target_:torchvision.transforms.ToTensor},{_target_:faults.NanPixels,value:7}"
    words = [*FLAWED, "+dataset.flaw=pixels", f"transforms.train=[{mark}]", "train.shards=2"]
    model = ["model._target_=faults.SpoiltNet", f"+model.kind={kind}"]
    assert (
        "step 2: term 'cross_entropy' on scene-17.png.\n"
        f"It first appears in the {where} of trunk.1 (_Spoiler).\n"
    ) in cli(*TINY, *words, *model, "ranks=2", status=1)


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        ("loss", ["bad_steps.skip=true"]),
        ("gradient", ["bad_steps.skip=true"]),
        ("spike", ["bad_steps.spike_factor=7", "bad_steps.spike_after=1"]),
    ],
)
@pytest.mark.long
def test_skipped_steps_are_counted_and_change_nothing(train, kind, option):
    recipe = [*with_term(kind), *option, "checkpoint.every_steps=1", "checkpoint.keep=99"]
    one, two = train("one", *recipe), train("two", *recipe, "ranks=2")
    assert outcome_of(one) == outcome_of(two)
    assert result_of(two)["skipped_steps"] == 2
    assert all(entry["loss"] < 5 for entry in result_of(two)["history"])
    assert len(logged(two)) == 14 + 3
    before, after = (torch.load(file) for file in checkpoints_of(two)[1:3])
    torch.testing.assert_close(before["model"], after["model"], rtol=0, atol=0)


def test_a_loss_without_a_gradient_is_refused(cli):
    only = ["loss.cross_entropy=null", "+loss.errors._target_=faults.detached_term"]
    assert "the loss (errors) has no gradient" in cli(*TINY, *only, status=2)


def test_skipping_has_a_limit(cli):
    spoiled = [*strike(1, "spoil_weights"), "bad_steps.skip=true", "bad_steps.limit=3"]
    assert "3 steps in a row were skipped, up to step 4" in cli(*TINY, *spoiled, status=1)


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (3, "'model' state holds a NaN"),
        (5, "NaN. It first appears in the output of trunk.0.0 (Conv2d)"),
    ],
)
def test_no_checkpoint_and_no_metric_is_made_from_a_nan(cli, tmp_path, step, told):
    spoiled = [*strike(step, "spoil_weights"), "checkpoint.every_steps=1", "hydra.run.dir=run"]
    assert told in cli(*TINY, *spoiled, status=1)
    newest = torch.load(checkpoints_of(tmp_path / "run")[-1])
    assert newest["progress"]["step"] == step - 1
    assert all(tensor.isfinite().all() for tensor in newest["model"].values())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sample_that_cannot_be_read_is_named(cli, workers):
    recipe = [*TINY, *FLAWED, "ranks=2", f"train.workers={workers}"]
    output = cli(*recipe, "+dataset.flaw=unreadable", status=2)
    assert "Cannot read scene-17.png: bad sector" in output
    output = cli(*recipe, "+dataset.flaw=bug", status=1)
    assert "ZeroDivisionError" in output
    assert "while loading scene-17.png" in output
