"""The loop's arithmetic, against plain PyTorch and closed forms."""

import copy
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import yaml
from harness import checkpoints_of, logged, outcome_of, result_of, strike
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import expframe
from expframe.config import resolve as resolving
from expframe.engine import schedules
from expframe.engine.schedules import Position
from expframe.tasks.classification.mixing import mix
from expframe.tasks.classification.models import MLP, timm_model
from expframe.tasks.classification.task import Classification
from expframe.utils import native_bf16
from expframe.workflows.model import _with_sync_batch_norm


@pytest.mark.parametrize("decay_all", [False, True])
def test_two_ranks_and_four_shards_equal_a_plain_loop(cli, tmp_path, decay_all):
    recipe = [
        *("model=mlp", "model.hidden=[16]", "dataset.train_samples=110", "dataset.eval_samples=50"),
        *("optimizer=sgd", "optimizer.weight_decay=0.05", "schedule=cosine", "train.epochs=2"),
        *("train.batch_size=24", "train.clip_norm=2", "train.ema=0.4", "device=cpu"),
        *("loss.cross_entropy.label_smoothing=0.1", "loss.cross_entropy.weight=0.5"),
        "+parameter_groups.head={match:head,lr_factor:0.5,weight_decay:0.2}",
        f"train.decay_biases_and_norms={decay_all}",
    ]
    cli(*recipe, "ranks=2", "train.shards=4", "hydra.run.dir=run")
    model = MLP(8, hidden=(16,))
    model.load_state_dict(torch.load(checkpoints_of(tmp_path / "run")[0])["model"])

    first, head, average = model.trunk[1], model.head, copy.deepcopy(model)
    groups = [
        {"params": [first.weight], "weight_decay": 0.05},
        {"params": [first.bias], "weight_decay": 0.05 * decay_all},
        {"params": [head.weight], "weight_decay": 0.2, "lr": 0.05},
        {"params": [head.bias], "weight_decay": 0.2 * decay_all, "lr": 0.05},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    config = expframe.compose(*recipe)
    dataset = expframe.build_dataset(config)
    sampler, losses = expframe.build_sampler(config, dataset), [0.0, 0.0]
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for number, batch in enumerate(DataLoader(dataset, 24, sampler=sampler)):
            loss = 0.5 * F.cross_entropy(model(batch["image"]), batch["label"], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 2)
            optimizer.step()
            schedule.step()
            losses[epoch] += loss.item() * len(batch["label"]) / 110
            decay = min(0.4, (5 * epoch + number + 1) / (5 * epoch + number + 10))
            for mean, live in zip(average.parameters(), model.parameters(), strict=True):
                mean.data = decay * mean.data + (1 - decay) * live.data

    result = result_of(tmp_path / "run")
    torch.testing.assert_close(load_file(tmp_path / "run/model.safetensors"), average.state_dict())
    assert [entry["loss"] for entry in result["history"]] == pytest.approx(losses, rel=1e-5)
    (val,) = DataLoader(expframe.build_dataset(config, "val"), 50)
    hits = average(val["image"]).topk(5).indices == val["label"][:, None]
    expected = {"accuracy": hits[:, 0].sum().item() / 50, "top5": hits.sum().item() / 50}
    assert (result["metrics"], result["scored_weights"]) == (expected, "ema")


@pytest.mark.parametrize(
    ("ours", "theirs", "each_step"),
    [
        (schedules.Cosine(final=0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, 40, 0.1), True),
        (schedules.Poly(power=0.9), lambda o: lr_scheduler.PolynomialLR(o, 40, 0.9), True),
        (schedules.Step(milestones=[3, 0.8]), lambda o: lr_scheduler.MultiStepLR(o, [3, 8]), False),
        (schedules.Exponential(gamma=0.7), lambda o: lr_scheduler.ExponentialLR(o, 0.7), False),
        (
            schedules.Constant(warmup_epochs=2),
            lambda o: lr_scheduler.LinearLR(o, 1 / 8, 1, 7),
            True,
        ),
    ],
)
def test_schedules_equal_torchs(ours, theirs, each_step):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = theirs(optimizer)
    for step in range(40):
        assert ours(Position(step, 40, 4)) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if each_step or step % 4 == 3:
            scheduler.step()


def test_one_cycle_is_two_straight_lines():
    schedule = schedules.OneCycle(peak=0.2, initial=0.1, final=0.2)
    factors = [schedule(Position(step, 100, 10)) for step in (0, 10, 20, 60, 100)]
    assert factors == pytest.approx([0.1, 0.55, 1, 0.6, 0.2])


@given(st.lists(st.integers(0, 9), max_size=20), st.integers(1, 4))
def test_plateau_equals_torchs(scores, patience):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs = lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience - 1, threshold=0)
    for score in scores:
        theirs.step(score)
    ours = schedules.Plateau(patience=patience, gamma=0.5)
    assert ours(Position(0, 1, 1, scores)) == optimizer.param_groups[0]["lr"]


@given(st.integers(0, 999), st.sampled_from([(0.5, 0), (0, 1.0), (0.5, 1.0)]))
def test_mixed_targets_are_each_classes_share_of_the_pixels(seed, strengths):
    random.seed(seed)
    labels = torch.tensor([0, 1, 2, 1])
    images = F.one_hot(labels).float()[..., None, None].expand(-1, -1, 9, 13)
    mixed = mix({"image": images, "label": labels}, 3, *strengths)
    torch.testing.assert_close(mixed["image"].mean(dim=(2, 3)), mixed["target"])


def test_a_model_that_cannot_decide_is_not_always_right():
    task = Classification(list("abcdefghij"))
    records = [task.measure(torch.full((10,), 0.1), {"label": label}) for label in range(10)]
    assert task.summarize(records) == {"accuracy": 0.1, "top5": 0.5}


def test_frozen_batch_norm_keeps_its_statistics_and_trains_its_scale(train):
    weights = load_file(train("run", "train.freeze_batch_norm=true") / "model.safetensors")
    assert torch.equal(weights["trunk.0.2.running_var"], torch.ones(4))
    assert not torch.equal(weights["trunk.0.2.weight"], torch.ones(4))


@pytest.mark.long
def test_fp16_lowers_its_scale_on_overflow_and_resumes_with_it(cli, tmp_path):
    recipe = ["model=mlp", "dataset.train_samples=256", "train.batch_size=16", "train.epochs=1"]
    recipe += ["train.precision=fp16", "loss.cross_entropy.weight=50", "train.shards=2"]
    recipe += ["checkpoint.every_steps=1", "train.threads=1", "dataset.eval_samples=8"]
    cli(*recipe, "hydra.run.dir=whole")
    cli(*recipe, *strike(3, "kill_rank"), "launch.restarts=1", "ranks=2", "hydra.run.dir=killed")
    whole, killed = result_of(tmp_path / "whole"), result_of(tmp_path / "killed")
    assert 0 < whole["skipped_steps"] < whole["steps"]
    assert killed["weights_sha256"] == whole["weights_sha256"]
    scale = torch.load(checkpoints_of(tmp_path / "whole")[-1])["loss_scale"]["scale"]
    assert scale == 2 ** (16 - whole["skipped_steps"])


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ([], [0, 5, 10, 15, 20]),
        (["eval.at_start=false", "eval.every_epochs=3"], [15, 20]),
        (["eval.epochs=[1,3]"], [0, 5, 15, 20]),
        (["eval.every_epochs=null", "eval.every_steps=7", "train.max_steps=16"], [0, 7, 14, 16]),
    ],
)
def test_evaluation_comes_when_it_is_asked_for(train, overrides, steps):
    run = train("run", "train.epochs=4", *overrides)
    assert [line["step"] for line in logged(run) if "accuracy" in line] == steps
    history = result_of(run)["history"]
    assert [entry["epoch"] for entry in history] == [1, 2, 3, 4]
    assert history[-1]["step"] == steps[-1]


@pytest.mark.long
def test_torchs_optimisers_step_as_in_a_plain_loop(cli, tmp_path):
    names = ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "LBFGS", "NAdam", "RAdam"]
    names += ["RMSprop", "Rprop"]
    recipe = [
        *("model=mlp", "model.hidden=[]", "dataset.train_samples=48", "dataset.eval_samples=4"),
        *("optimizer=custom", "schedule=constant", "train.epochs=1", "train.batch_size=24"),
        *("train.shards=2", "train.threads=1", "train.channels_last=false", "device=cpu"),
    ]
    targets = ",".join(f"torch.optim.{name}" for name in names)
    cli("-m", *recipe, f"optimizer._target_={targets}", "hydra.sweep.dir=sweep")
    config = expframe.compose(*recipe, "optimizer._target_=torch.optim.SGD")
    dataset = expframe.build_dataset(config)
    batches = list(DataLoader(dataset, 24, sampler=expframe.build_sampler(config, dataset)))

    def plain_loop(name, start):
        model = MLP(8, hidden=())  # behind a ReLU, L-BFGS would magnify rounding errors
        model.load_state_dict(start)
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=config.optimizer["lr"])

        def closure(batch):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch["image"]), batch["label"])
            loss.backward()
            return loss

        for batch in batches:
            optimizer.step(partial(closure, batch))
        return model.state_dict()

    for number, name in enumerate(names):
        run = tmp_path / f"sweep/{number}"
        start = torch.load(checkpoints_of(run)[0])["model"]
        found, expected = (
            torch.cat([(end[key] - start[key]).flatten() for key in start])
            for end in (load_file(run / "model.safetensors"), plain_loop(name, start))
        )
        assert (found - expected).norm() < 0.02 * expected.norm(), name


def test_a_model_without_parameters_is_only_evaluated(cli, tmp_path, make_photos):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/by_colour.yaml").write_text("_target_: parts.ByColour\n")
    data = ["dataset=image_folder", f"dataset.root={make_photos()}"]
    cli("--config-dir", "conf", "model=by_colour", *data, "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert (result["steps"], result["parameters"], result["metrics"]["accuracy"]) == (0, 0, 1)


def test_synchronising_batch_norm_keeps_the_function_of_a_timm_model():
    model, images = timm_model(5, "test_efficientnet").eval(), torch.randn(2, 3, 32, 32)
    before, converted = model(images), _with_sync_batch_norm(model).eval()
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in converted.modules())
    torch.testing.assert_close(converted(images), before, rtol=1e-4, atol=0)


def test_a_timm_model_of_fixed_size_follows_the_images():
    assert timm_model(5, "test_vit", image_size=32)(torch.zeros(1, 3, 32, 32)).shape == (1, 5)


def test_any_timm_model_by_name(cli, tmp_path):
    small = ["transforms.size=32", "dataset.eval_samples=8", "train.max_steps=1", "model=timm"]
    cli(*small, "model.name=test_efficientnet", "train.batch_size=8", "hydra.run.dir=run")
    assert load_file(tmp_path / "run/model.safetensors")["classifier.weight"].shape[0] == 8
    assert "Did you mean resnet18" in cli(*small, "model.name=resnet_18", status=2)


@pytest.mark.parametrize(("flags", "chosen"), [({"avx512_bf16"}, "bf16"), ({"avx2"}, "fp32")])
def test_auto_precision_follows_the_processor_and_then_stays(monkeypatch, flags, chosen):
    monkeypatch.setattr(native_bf16, "processor_flags", lambda: flags)
    monkeypatch.setattr(resolving, "has_native_bf16", native_bf16.has_native_bf16.__wrapped__)
    config = expframe.compose("train.precision=auto", "device=cpu")
    assert (first := resolving.resolve(config, 1)).train.precision == chosen
    monkeypatch.setattr(native_bf16, "processor_flags", lambda: {"avx512_bf16"} - flags)
    assert resolving.resolve(config, 1, stored=first).train.precision == chosen


@pytest.mark.long
def test_a_run_stores_what_auto_precision_chose(train):
    folder = train("auto", "train.precision=auto", "device=auto")
    chosen = yaml.safe_load((folder / "config.yaml").read_text())["train"]["precision"]
    same = train("same", f"train.precision={chosen}", "device=auto")
    assert chosen in ("fp32", "bf16") and outcome_of(folder) == outcome_of(same)
