"""Models in pieces, on gloo, against the same run on one rank."""

import signal

import pytest
import torch
from harness import (
    TINY,
    TINY_DENSE,
    TINY_DEPTH,
    TINY_DETECTION,
    TINY_SPARSE,
    Command,
    checkpoints_of,
    logged,
    outcome_of,
    result_of,
    strike,
)
from safetensors.torch import load_file

# Twenty steps, with shards of unequal size, clipping that bites, mixup and an average.
VIT = [
    *("model=vit", "model.width=16", "model.depth=2", "model.heads=2", "model.patch_size=8"),
    *("dataset.train_samples=110", "dataset.eval_samples=31", "device=cpu", "task.mixup=0.4"),
    *("train.batch_size=22", "train.epochs=4", "train.shards=4", "train.threads=1"),
    *("train.clip_norm=0.3", "train.ema=0.9", "optimizer.lr=0.01"),
    *("log.every_steps=1", "log.pictures=1", "eval.every_epochs=2", "checkpoint.every_steps=3"),
]
FSDP, TENSOR, PIPELINE = "parallel=fsdp", "parallel.tensor.size=2", "parallel.pipeline.size=2"
LAYOUTS = {
    "fsdp 2": ["ranks=2", FSDP],
    "tensor 2": ["ranks=2", TENSOR],
    "pipeline 2": ["ranks=2", PIPELINE],
    "fsdp 4": ["ranks=4", FSDP],
    "data 2, tensor 2": ["ranks=4", TENSOR],
    "data 2, pipeline 2": ["ranks=4", PIPELINE],
    "data 2, pipeline 2, tensor 2": ["ranks=8", PIPELINE, TENSOR],
    "fsdp 2, pipeline 2, tensor 2": ["ranks=8", FSDP, PIPELINE, TENSOR],
    "tensor 2, not exact": ["ranks=2", TENSOR, "train.exact=false"],
    "fsdp 1, recomputed": [FSDP, "parallel.activation_checkpointing=true"],
}
SLOWEST = [name for name, words in LAYOUTS.items() if "ranks=8" in words] + ["fsdp 4"]
EACH_LAYOUT = [
    pytest.param(name, marks=pytest.mark.slow if name in SLOWEST else pytest.mark.long)
    for name in LAYOUTS
]
KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    Command([*VIT, "hydra.run.dir=run"], folder).wait()
    return folder / "run"


def assert_alike(folder, expected):
    lines = [[line for line in logged(own) if "loss" in line] for own in (folder, expected)]
    assert len(lines[0]) == len(lines[1]) == 20
    for name in ("loss", "gradient_norm"):
        found, wanted = ([line[name] for line in own] for own in lines)
        assert found == pytest.approx(wanted, abs=1e-4)
    assert max(wanted) > 0.3  # so the clipping was tested
    print(
        "largest difference in loss:",
        max(abs(a["loss"] - b["loss"]) for a, b in zip(*lines, strict=True)),
    )
    assert result_of(folder)["metrics"] == result_of(expected)["metrics"]
    assert (result_of(folder)["eval_samples"], result_of(folder)["exact"]) == (31, False)
    weights = [load_file(own / "model.safetensors") for own in (folder, expected)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", EACH_LAYOUT)
def test_a_layout_trains_like_one_rank_and_resumes_to_its_own_bits(cli, one_rank, tmp_path, name):
    words = [*VIT, *LAYOUTS[name]]
    cli(*words, "hydra.run.dir=unbroken")
    assert_alike(tmp_path / "unbroken", one_rank)
    cli(*words, *strike(13, "kill_run"), "hydra.run.dir=killed", status=KILLED)
    assert "Resuming after step 12" in cli("resume", "killed")
    assert outcome_of(tmp_path / "killed") == outcome_of(tmp_path / "unbroken")


@pytest.mark.long
def test_a_checkpoint_goes_on_under_another_layout(cli, one_rank, tmp_path):
    second = "+callbacks.second={_target_:faults.Strike,step:14,action:kill_run,rank:0,marker:m}"
    cli(
        *VIT, *LAYOUTS["fsdp 4"], *strike(7, "kill_run"), second, "hydra.run.dir=run", status=KILLED
    )
    state = torch.load(checkpoints_of(tmp_path / "run")[-1], weights_only=True)
    assert type(state["optimizer"]["state"][0]["exp_avg"]) is torch.Tensor
    assert "after step 6" in cli(
        "resume", "run", "parallel=ddp", *LAYOUTS["tensor 2"], status=KILLED
    )
    assert "after step 12" in cli("resume", "run", "parallel=ddp", "ranks=1")
    assert_alike(tmp_path / "run", one_rank)


@pytest.mark.long
def test_the_ranks_of_a_replica_get_the_same_images(cli, tmp_path):
    noting = "+loss.note={_target_:faults.noting_term}"
    cli(*VIT, *LAYOUTS["data 2, tensor 2"], noting, "train.max_steps=3")
    seen = [(tmp_path / f"images-{rank}").read_text().split() for rank in range(4)]
    assert (seen[0], seen[2], len(seen[0])) == (seen[1], seen[3], 6)
    assert not set(seen[0]) & set(seen[2])


@pytest.mark.long
@pytest.mark.parametrize(
    "recipe",
    [
        [
            *TINY,
            "model.width=32",
            "train.ema=0.9",
            "+parameter_groups.early={match:trunk.5,frozen_epochs:1}",
        ],
        [*TINY, "train.larc=0.02", "train.max_steps=3"],  # its norms round differently
        TINY_DETECTION,
        TINY_DEPTH,
        [*TINY_SPARSE, "model=superglue", "model.layers=1"],
        TINY_SPARSE,
        TINY_DENSE,
    ],
    ids=["classification", "larc", "detection", "depth", "superglue", "sparse", "dense"],
)
def test_fsdp_trains_every_task(cli, tmp_path, recipe):
    recipe = [*recipe, "train.channels_last=false", "+optimizer.fused=false"]  # FSDP uses neither
    for layout in ("ddp", "fsdp"):
        cli(
            *recipe, "ranks=2", f"parallel={layout}", "log.every_steps=1", f"hydra.run.dir={layout}"
        )
    whole, split = (
        [n["loss"] for n in logged(tmp_path / own) if "loss" in n] for own in ("ddp", "fsdp")
    )
    assert split == pytest.approx(whole, rel=1e-3)
    held = [result_of(tmp_path / layout)["bytes_held"] for layout in ("ddp", "fsdp")]
    assert held[1] < 0.6 * held[0]


def test_recomputed_activations_change_no_bit(train, unbroken):
    run = train("run", "train.shards=4", "parallel.activation_checkpointing=true")
    assert outcome_of(run) == outcome_of(unbroken)


def test_a_nan_in_a_pipeline_names_its_sample(cli):
    flaw = ["dataset._target_=faults.Flawed", "+dataset.flaw=term", "task.mixup=0"]
    flaw += ["+loss.buffered={_target_:faults.BufferedTerm}"]
    flaw += ["+loss.bad={_target_:faults.flawed_term,kind:loss}"]
    assert "term 'bad' on scene-17.png" in cli(*VIT, *LAYOUTS["pipeline 2"], *flaw, status=1)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([*TINY, "ranks=2", TENSOR], "ResNet9 has no tensor plan. Use parallel=fsdp"),
        ([*TINY, "ranks=2", PIPELINE], "ResNet9 has no pipeline stages"),
        ([*VIT, "ranks=3", TENSOR], "Set ranks to a multiple of 2"),
        (
            [*VIT, "ranks=4", "parallel.tensor.size=4"],
            "2 heads. Set parallel.tensor.size to one of [1, 2]",
        ),
        ([*VIT, "ranks=5", "parallel.pipeline.size=5"], "4 layers for 5 stages"),
        *(([f"parallel.tensor.mode={mode}"], "Use 1d") for mode in ("2d", "2.5d", "3d")),
    ],
)
def test_what_cannot_be_laid_out_is_refused_before_any_rank_starts(cli, tmp_path, words, told):
    assert told in cli(*words, "hydra.run.dir=run", status=2)
    assert not (tmp_path / "run/run.log").exists()
