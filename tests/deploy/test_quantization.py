import copy
import signal

import numpy as np
import onnx
import pytest
import torch
from harness import TINY, TINY_DETECTION, Command, outcome_of, result_of
from torch import nn

import expframe
from expframe.deploy.calibration import layer_errors, mean_shift
from expframe.deploy.export import to_onnx
from expframe.deploy.grids import Quantizer, Scheme, Switches
from expframe.deploy.runtime import Session
from expframe.deploy.simulation import Simulation, quantized
from expframe.deploy.verification import mismatches

PTQ = [*TINY, "train.shards=2", "quantize=ptq", "quantize.calibration_batches=6"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 4, 1))
        nn.init.normal_(self.stem[1].weight)  # some negative
        self.branch[1].weight.data[:4] = 0  # as fresh ResNets have it
        nn.init.normal_(self.branch[1].bias)

    def forward(self, images):
        features = self.stem(images)
        return self.head(features + self.branch(features))


def calibrated(*scheme):
    torch.manual_seed(0)
    model, images = Net().eval(), torch.randn(16, 3, 16, 16)
    simulation = Simulation(model, images, Scheme(*scheme))
    simulation.switches.are_statistics_frozen = True
    own = quantized(model, simulation)
    own.train()(images)
    return model, own.eval(), simulation, images


def constants_of(file, position):
    """The initialisers that are this input of a QuantizeLinear or DequantizeLinear."""
    names = {node.input[position] for node in file.graph.node if "uantizeLinear" in node.op_type}
    return [tensor for tensor in file.graph.initializer if tensor.name in names]


@pytest.mark.parametrize(
    ("scheme", "stored"),
    [
        (("affine", 7, 8, True, "histogram"), np.int8),
        (("affine", 8, 6, "depthwise", "min_max"), np.uint8),
        (("pact2", 4, 8, False, "histogram"), np.int8),
    ],
)
def test_onnx_runtime_computes_what_is_simulated(scheme, stored):
    model, own, _, images = calibrated(*scheme)
    spec = expframe.ExportSpec({"image": images}, ["maps"])
    content = to_onnx(own, spec, {})
    with torch.no_grad():
        simulated, exact = own(images), model(images)
    rounding = (simulated - exact).norm()
    assert 0 < rounding < 0.3 * exact.norm()
    for optimised in (True, False):
        assert (Session(content, 1, optimised)([images])[0] - simulated).norm() < 0.1 * rounding

    file = onnx.load_from_string(content)
    weights = [w for w in map(onnx.numpy_helper.to_array, constants_of(file, 0)) if w.ndim == 4]
    assert [w.dtype for w in weights] == 3 * [stored]
    if stored == np.int8:  # two products with 255 then fit into 16 bits
        assert max(np.abs(w.astype(int)).max() for w in weights) <= 2 ** (scheme[1] - 1) <= 64
    scales = np.concatenate([onnx.numpy_helper.to_array(s).ravel() for s in constants_of(file, 1)])
    assert (np.frexp(scales)[0] == 0.5).all() == (scheme[0] == "pact2")

    assert mismatches(content, own, spec, threads=1) == []
    for number in range(len(constants_of(file, 1))):
        spoiled = copy.deepcopy(file)
        scale = constants_of(spoiled, 1)[number]
        values = onnx.numpy_helper.to_array(scale).copy()
        values.flat[0] *= 2 if scheme[0] == "pact2" else 1.01
        scale.CopyFrom(onnx.numpy_helper.from_array(values, scale.name))
        assert mismatches(spoiled.SerializeToString(), own, spec, threads=1), scale.name


def test_bias_correction_removes_the_shift_of_the_means():
    model, own, simulation, images = calibrated("affine", 3, 8, False, "min_max")
    images = images + 1

    def shift():
        with torch.no_grad():
            return (own(images) - model(images)).mean(dim=(0, 2, 3)).norm()

    before = shift()
    corrections = [layer.correction.requires_grad_() for layer in simulation.layers]
    optimizer = torch.optim.SGD(corrections, lr=0.3)
    for _ in range(40):
        optimizer.zero_grad()
        mean_shift(own, simulation, images).backward()
        optimizer.step()
    assert shift() < before / 20


def test_the_layer_with_an_outlier_has_the_most_error():
    _, own, simulation, images = calibrated("affine", 4, 8, False, "min_max")
    own.head[1].weight.data[0, 0] = 100
    own.head[1].bias.data.zero_()
    own.stem[1].weight.data[0] = own.branch[1].bias.data[0] = 0  # so the outlier meets only zeros
    assert next(iter(layer_errors(own, simulation, images))) == "head.1"


def test_ranges_follow_the_closed_forms():
    values = torch.cat([torch.linspace(0, 5, 100_000), torch.tensor([20.0])])
    highs = {}
    for ranges in ("histogram", "min_max"):
        (quantizer := Quantizer(Scheme("pact2", 8, 8, False, ranges), Switches()))(values)
        highs[ranges] = float(quantizer.high), float(quantizer.grid()[0])
    assert highs["histogram"] == pytest.approx((5, 8 / 256), rel=0.003)
    assert highs["min_max"] == (20, 32 / 256)


def test_the_kitti_recipe_runs_the_chain_by_default():
    assert expframe.compose("experiment=kitti_depth").quantize.mode == "qat"
    assert expframe.compose("experiment=kitti_depth", "quantize=none").quantize.scheme == "affine"
    with pytest.raises(expframe.InputError, match="Add quantize=qat"):
        expframe.compose("quantize.max_drop=0.01")


def killed_in_quantized(step):
    fault = f"_target_:faults.Strike,step:{step},action:kill_run,rank:0,stage:quantized"
    return [f"+callbacks.fault={{{fault}}}", "checkpoint.every_steps=2"]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    Command([*PTQ, "hydra.run.dir=run"], folder).wait()
    return folder / "run"


@pytest.mark.long
def test_calibration_survives_a_kill_on_two_ranks(cli, chain, tmp_path):
    result = result_of(chain)
    assert list(result["stages"]) == ["float", "quantized", "onnx"]
    assert result["metrics"] == result["stages"]["onnx"]["metrics"]
    assert result["stages"]["float"]["scored_weights"] == "best"
    cli(*PTQ, "ranks=2", *killed_in_quantized(3), "hydra.run.dir=run", status=-signal.SIGKILL)
    assert "from quantized-00000002" in cli("resume", "run")
    assert outcome_of(tmp_path / "run") == outcome_of(chain)
    assert (tmp_path / "run/model.onnx").read_bytes() == (chain / "model.onnx").read_bytes()


@pytest.mark.long
def test_a_quantised_run_is_evaluated_and_checked_as_such(cli, chain, tmp_path):
    cli("eval", chain, "hydra.run.dir=again")
    again, result = result_of(tmp_path / "again"), result_of(chain)
    assert again["weights_sha256"] == result["weights_sha256"]
    assert again["metrics"] == result["stages"]["quantized"]["metrics"]
    assert "matches the model" in cli("export", chain, "--check")
    assert "images of one shape" in cli("eval", chain, "transforms.size=40", status=2)


@pytest.mark.long
def test_a_large_drop_fails_the_gate_and_names_layers(cli, tmp_path):
    cli(*TINY, "dataset.train_samples=1536", "hydra.run.dir=float")
    words = ["eval", "float", "quantize=ptq", "quantize.weight_bits=2", "hydra.run.dir=run"]
    words += ["quantize.calibration_batches=2"]
    output = cli(*words, "quantize.max_drop=0.05", status=3)
    assert "have the most error" in output
    assert "trunk." in output
    assert (
        result_of(tmp_path / "run")["stages"]["float"]["metrics"]
        == result_of(tmp_path / "float")["metrics"]
    )
    cli(*words, "quantize.max_drop=1.0")


@pytest.mark.long
def test_ssd_runs_the_chain(cli, tmp_path):
    assert "simulated" in cli(*TINY_DETECTION, "quantize=qat", "hydra.run.dir=run")
    sizes = result_of(tmp_path / "run")["quantization"]["bytes"]
    assert sizes["onnx"] < 0.35 * sizes["float"]


@pytest.mark.slow
def test_qat_on_kitti_ends_on_one_hash_after_a_kill_on_two_ranks(cli, real_data, tmp_path):
    words = [
        "experiment=kitti_overfit",
        f"dataset.root={real_data}/depth/kitti_depth",
        "quantize=qat",
    ]
    words += ["train.epochs=2", "quantize.epochs=6", "transforms.size=[32,96]", "device=cpu"]
    words += ["train.shards=2", "train.threads=1", "log.pictures=0", "eval.at_start=false"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", *killed_in_quantized(3), "hydra.run.dir=two", status=-signal.SIGKILL)
    cli("resume", "two")
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
