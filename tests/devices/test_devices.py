"""What only a run on a GPU would meet."""

import json

import pytest
import torch
import torch.nn.functional as F
from harness import TINY, TINY_DETECTION, TINY_SPARSE, logged, result_of, strike
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import generalized_box_iou_loss

from expframe.models.sampling import grid_sample_by_indexing
from expframe.tasks.detection.losses import giou_loss
from expframe.tasks.sparse_matching.masked_norm import MaskedBatchNorm

NO_WORKERS = [*TINY, "train.workers=0"]
sides = st.integers(1, 9)


def values_and_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, weights)


@given(st.tuples(sides, sides, sides, sides), sides, sides, st.integers(0, 999))
def test_sampling_by_indexing_equals_torchs_own(shape, height, width, seed):
    torch.manual_seed(seed)
    maps, grid = torch.rand(shape), 3 * torch.rand(shape[0], height, width, 2) - 1.5
    expected = values_and_gradients(
        lambda *both: F.grid_sample(*both, align_corners=False), maps, grid
    )
    found = values_and_gradients(grid_sample_by_indexing, maps, grid)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@given(st.lists(st.booleans(), min_size=2, max_size=12), st.integers(0, 999))
def test_batch_norm_by_weights_equals_torchs_own_on_the_real_rows(mask, seed):
    torch.manual_seed(seed)
    rows, is_real = torch.randn(len(mask), 3) + torch.arange(len(mask))[:, None], torch.tensor(mask)
    masked, plain = MaskedBatchNorm(3), torch.nn.BatchNorm1d(3).train(sum(mask) > 1)
    expected = values_and_gradients(lambda x: plain(x[is_real]), rows)
    found = values_and_gradients(lambda x: masked._by_weights(x, is_real)[is_real], rows)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(masked.norm.state_dict(), plain.state_dict())
    for way in (masked._by_weights, masked._by_selection):
        assert not way(rows, is_real)[~is_real].any()


@given(st.integers(0, 999))
def test_giou_equals_torchvisions(seed):
    torch.manual_seed(seed)
    boxes, targets = (torch.rand(9, 2, 2).cumsum(dim=1).flatten(1) for _ in range(2))
    expected = values_and_gradients(generalized_box_iou_loss, boxes, targets)
    torch.testing.assert_close(values_and_gradients(giou_loss, boxes, targets), expected)


def test_an_operation_without_a_deterministic_kernel_is_named(on_device):
    words = [*NO_WORKERS, "model._target_=on_devices.SamplingNet", "train.exact=true"]
    assert "grid_sampler_2d_backward" in on_device(*words, status=2)


@pytest.mark.long
def test_stock_ddp_needs_no_key_for_unused_parameters(cli, tmp_path):
    words = [*TINY, "model._target_=parts.Branching", "ranks=2", "train.shards=4"]
    output = cli(*words, "train.exact=false", "hydra.run.dir=stock")
    cli(*words, "hydra.run.dir=ordered")
    stock, ordered = (
        [line.get("loss") for line in logged(tmp_path / run)] for run in ("stock", "ordered")
    )
    assert stock == pytest.approx(ordered, abs=1e-4)
    assert "find_unused_parameters" not in output + cli(*TINY, "ranks=2", "train.exact=false")


def test_a_large_batch_of_boxes_needs_few_file_descriptors(cli, tmp_path):
    words = [
        *TINY_DETECTION,
        "train.batch_size=128",
        "dataset.train_samples=128",
        "transforms.size=32",
    ]
    cli(
        *words,
        "train.workers=1",
        "launch.timeout=20",
        "hydra.run.dir=run",
        prelude="on_devices:allow_few_files",
    )
    assert result_of(tmp_path / "run")["steps"] == 1


def test_a_scripts_teacher_is_on_the_device(on_device, tmp_path):
    (script := tmp_path / "experiments/mine/taught.py").parent.mkdir(parents=True)
    script.write_text(
        "import torch\n"
        "def run(settings):\n"
        "    teacher, scale = settings.build_model(), torch.ones(8, device=settings.device)\n"
        "    term = lambda y, batch, step: (y - teacher(batch['image'])).square() @ scale\n"
        "    settings.fit('student', settings.build_model(), loss={'imitation': term})\n"
    )
    on_device("script", "mine/taught", *NO_WORKERS, "train.max_steps=2", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["steps"] == 2


def test_a_pipeline_on_gloo_is_refused_on_a_gpu(on_device):
    words = ["model=vit", "ranks=2", "parallel.pipeline.size=2", "parallel.backend=gloo"]
    assert "gloo cannot pass a GPU's tensors" in on_device(*words, status=2)


def test_a_device_that_is_not_there_is_named(cli):
    assert "torch finds no MPS device" in cli(*TINY, "device=mps", status=2)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "111111"),
        (["transforms.train=[{_target_:on_devices.Growing}]"], "111100"),
        (["train.exact=true"], "000000"),
    ],
)
def test_kernels_are_timed_only_while_sizes_repeat(on_device, tmp_path, words, expected):
    flags = ["+callbacks.flags._target_=on_devices.KernelFlags", "eval.at_start=false"]
    on_device(*NO_WORKERS, "train.batch_size=1", "train.max_steps=6", *flags, *words)
    assert (tmp_path / "benchmark").read_text() == expected


def test_tf32_is_off_where_all_bits_are_needed(on_device, tmp_path):
    watcher = "+callbacks.tf32._target_=on_devices.WatchTf32"
    on_device(*TINY_SPARSE, "train.workers=0", "train.max_steps=1", watcher)
    seen = json.loads((tmp_path / "tf32.json").read_text())
    in_32_bits = ("_log_scalings", "descriptor_distances", "_strongest_near")
    assert {name: seen[name] for name in in_32_bits} == dict.fromkeys(in_32_bits, False)
    assert seen["forward"] is True  # the linear layers


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a build of torch for CUDA")
def test_no_rank_is_forked_after_cuda_could_have_started(cli, tmp_path):
    words = [
        *TINY,
        "device=auto",
        "train.max_steps=2",
        "+callbacks.forks._target_=on_devices.NoBadFork",
    ]
    restarted = ["launch.restarts=1", *strike(1, "fail")]
    cli(
        "-m",
        *words,
        *restarted,
        "benchmark=performance",
        "benchmark.steps=2",
        "benchmark.warmup=0",
        "hydra.sweep.dir=sweep",
    )
    assert (tmp_path / "sweep/0/forks").read_text().split() == ["good"] * 2
    cli(*words, *strike(1, "fail"), "hydra.run.dir=aborted", status=1)
    assert (tmp_path / "aborted/forks").read_text().split() == ["good"] * 2
    cli(*words, "device=cpu", "hydra.run.dir=planted", prelude="on_devices:count_gpus")
    assert (tmp_path / "planted/forks").read_text().split() == ["bad"]
