"""`expframe.fit`, in this process and in scripts."""

import copy
import gc
import signal
import sys

import pytest
import torch
from device_at_hand import HAS_GPU
from harness import ROOT, USER_CODE, outcome_of, result_of, strike
from release.manuals import TODAY
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import expframe
from expframe.report.tables import build_report
from expframe.runs.console import log

QUICK = ["train.epochs=2", "train.batch_size=16", "train.threads=1", "device=cpu"]
PYTHON = [sys.executable, "port.py"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(USER_CODE)
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(log, name, getattr(log, name))


def points(count, seed=0):
    x = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, (x[:, 0] > x[:, 1]).long())


def network(seed=0, outputs=2):
    if seed is None:
        torch.seed()
    else:
        torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, outputs))


def fit(model, *overrides, **options):
    return expframe.fit(model, points(64), points(20, 1), *QUICK, *overrides, **options)


@pytest.mark.long
def test_the_ported_script_has_one_hash_across_a_kill_and_under_torchrun(cli, tmp_path):
    TODAY.save(tmp_path, "port.py")
    words = ["train.shards=2", "train.threads=1"]
    cli(*words, "hydra.run.dir=whole", launcher=PYTHON)
    assert result_of("whole")["metrics"]["accuracy"] > 0.9
    cli(*words, *strike(70, "kill_rank"), launcher=PYTHON, status=-signal.SIGKILL)
    output = cli(*words, *strike(70, "kill_rank"), launcher=[*TORCHRUN, "port.py"])
    assert "Resuming after step 60" in output
    (folder,) = (tmp_path / "outputs").iterdir()
    assert output.count(f"}} {folder}") == 2  # each rank has the result
    assert outcome_of(folder) == outcome_of("whole")


def test_it_equals_the_loop_that_it_replaces_and_leaves_the_process_as_it_was():
    model, data = network(), points(64)
    expected = copy.deepcopy(model)
    by_hand = torch.optim.SGD(expected.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    for x, y in [*DataLoader(data, 16)] * 2:
        by_hand.zero_grad()
        nn.functional.cross_entropy(expected(x), y).backward()
        by_hand.step()

    state, handler = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    collector = gc.get_threshold(), gc.get_freeze_count()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    result = fit(model, "sampler=sequential", optimizer=optimizer)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    x, y = points(20, 1).tensors
    assert result["metrics"]["accuracy"] == (expected(x).argmax(dim=1) == y).sum().item() / 20
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.are_deterministic_algorithms_enabled()
    assert signal.getsignal(signal.SIGINT) is handler
    assert (gc.get_threshold(), gc.get_freeze_count()) == collector


@pytest.mark.parametrize("how", ["same objects", "new objects", "no seed"])
def test_it_resumes_after_ctrl_c(how):
    model = network(None if how == "no seed" else 0)
    whole = fit(copy.deepcopy(model), "hydra.run.dir=whole")
    with pytest.raises(KeyboardInterrupt, match="again to go on"):
        fit(model, *strike(5, "interrupt"))
    model = (
        {"same objects": model, "new objects": network(0)}.get(how)
        if how != "no seed"
        else network(None)
    )
    result = fit(model, *strike(5, "interrupt"))
    assert result["weights_sha256"] == whole["weights_sha256"]
    assert fit(model, *strike(5, "interrupt"))["id"] == result["id"]


def test_a_finished_call_loads_the_weights_and_the_optimisers_state():
    results, optimizers = [], []
    for model in (models := [network(), network()]):
        optimizers.append(torch.optim.Adam(model.parameters(), 0.1))
        results.append(fit(model, optimizer=optimizers[-1], schedule=lambda at: 1 - at.share))
    assert results[0]["id"] == results[1]["id"]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)
    first, second = (optimizer.state_dict() for optimizer in optimizers)
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    assert first["param_groups"] == second["param_groups"]


def in_a_notebook(code):
    exec(code, cell := {"__name__": "__main__", "torch": torch})
    return cell


CELL = """
SCALE = 2
class Net(torch.nn.Linear):
    def forward(self, x):
        return SCALE * super().forward(x)
def loss(output, label):
    return torch.nn.functional.cross_entropy(output, label, label_smoothing=0.1)
torch.manual_seed(0)
model, x = Net(3, 2), torch.arange(90.0).view(30, 3) / 90
train, val = (torch.utils.data.TensorDataset(p, (p[:, 0] > 0.5).long()) for p in (x, x + 0.01))
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
"""
EDITS = {
    "model.code": [("SCALE = 2", "SCALE = 3"), ("SCALE * super", "SCALE + super")],
    "model.start": [("optimizer =", "model.weight.data += 1\noptimizer =")],
    "loss.criterion.code": [("smoothing=0.1", "smoothing=0.2")],
    "dataset.train": [("> 0.5", "> 0.4")],
    "dataset.val": [("x + 0.01", "x + 0.02")],
    "optimizer.lr": [("(), 0.1", "(), 0.2")],
    "optimizer.code": [("momentum=0.5", "momentum=0.6")],
}


@pytest.mark.long
def test_a_changed_call_never_gets_the_old_result():
    def run(code, *overrides):
        cell = in_a_notebook(code)
        given = {name: cell[name] for name in ("optimizer", "loss")}
        return expframe.fit(cell["model"], cell["train"], cell["val"], *QUICK, *overrides, **given)

    first = run(CELL)
    assert run(f"# a comment\n\n{CELL}")["id"] == first["id"]
    for key, edits in EDITS.items():
        for old, new in edits:
            with pytest.raises(expframe.InputError, match=f"  {key}: "):
                run(CELL.replace(old, new), f"hydra.run.dir={first['folder']}")
    assert run(CELL.replace(*EDITS["model.start"][0]))["folder"] == f"{first['folder']}-2"
    assert run(CELL.replace(*EDITS["model.code"][0]))["weights_sha256"] != first["weights_sha256"]


def test_inputs_reach_the_model_as_they_are():
    class Probe(nn.Linear):
        def forward(self, x):
            assert (x.dtype, x.shape[1:], x.max()) == (torch.uint8, (5, 3), 200)
            return super().forward(x[:, 0] / 200)

    train, val = (
        [(torch.full((5, 3), 200).byte().numpy(), n % k) for n in range(8)] for k in (2, 3)
    )
    assert expframe.fit(Probe(3, 4), train, val, *QUICK)["steps"] == 2


@pytest.mark.long
def test_regression_with_a_metric_folds_and_a_report(tmp_path):
    (x, _), metric = points(64).tensors, "+metrics.mse._target_=torchmetrics.MeanSquaredError"
    data = TensorDataset(x, x[:, :1] * 2)
    for seed, fold in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        words = [*QUICK, metric, "data.folds=2", f"data.fold={fold}", "optimizer.lr=0.05"]
        result = expframe.fit(network(seed, 1), data, None, *words, loss=nn.MSELoss())
        assert (result["seed"], result["directions"]) == (seed, {"mse": "lower"})
        assert result["metrics"]["mse"] < result["initial_metrics"]["mse"]
    (table,) = build_report([tmp_path / "outputs"]).tables
    assert [[cell.text for cell in row[:2]] for row in table.cells] == [["2", "2 of 2"]]


@pytest.mark.parametrize(
    ("overrides", "options", "told"),
    [
        (["model.width=3"], {}, "model.width would do nothing"),
        (["schedule=cosine"], {"schedule": lambda at: 1}, "schedule would do nothing"),
        (["ranks=2"], {}, "torchrun --nproc-per-node 2"),
        (["quantize=qat"], {}, "quantize needs a model that expframe builds"),
        (["data.holdout=0.2"], {}, "Pass val=None"),
        ([], {"test": DataLoader(points(4))}, "test is a DataLoader"),
        ([], {"loss": nn.MSELoss}, "the loss must be a function"),
        (["task=custom"], {}, "There is no loss to train on"),
        (["task=custom", "train.patience=1"], {"loss": nn.CrossEntropyLoss()}, "needs a metric"),
    ],
)
def test_a_mistake_is_named(overrides, options, told):
    with pytest.raises(expframe.InputError, match=told):
        fit(network(), *overrides, **options)


@pytest.mark.long
def test_verbs_on_its_folder(cli, tmp_path):
    TODAY.save(tmp_path, "mine.py")
    cell = in_a_notebook(TODAY.examples["mine.py"])
    train, val = (cell["Brightness"](split) for split in ("train", "val"))
    trained = expframe.fit(
        cell["Linear"](2, 32), train, val, *QUICK, "hydra.run.dir=run", "data.overfit=true"
    )
    assert "make the same call again" in cli("resume", "run", status=2)
    assert "was trained from Python" in cli("fork", "run", status=2)
    assert "dataset._target_=FILE.CLASS" in cli("eval", "run", status=2)
    cli(
        "eval",
        "run",
        "model._target_=mine.Linear",
        "dataset._target_=mine.Brightness",
        "hydra.run.dir=scored",
    )
    assert result_of("scored")["metrics"] == trained["metrics"]


@pytest.mark.long
def test_the_manuals_run_and_sweep(cli, tmp_path):
    TODAY.save(tmp_path, "sweeping.py")
    output = cli(launcher=[sys.executable, "sweeping.py"])
    jobs = [result_of(file.parent) for file in sorted(tmp_path.glob("multirun/*/*/?/result.json"))]
    for rate, job in zip(("0.001", "0.01"), jobs, strict=True):
        assert f"['optimizer.lr={rate}'] {job['metrics']}" in output


@pytest.mark.long
def test_on_the_device(cli, tmp_path):
    prelude = "" if HAS_GPU else "import standin; standin.install()\n"
    ending = "print('on', next(model.parameters()).device.type != 'cpu')"
    (tmp_path / "port.py").write_text(prelude + TODAY.examples["port.py"] + ending)
    for expected in ("epoch 1/1", "is not trained again"):
        output = cli("train.epochs=1", launcher=PYTHON, env={"PYTHONPATH": str(ROOT / "tests")})
        assert expected in output and "on True" in output


def test_an_optimisers_moments_are_part_of_the_call():
    optimizer = torch.optim.Adam((model := network()).parameters(), 0.1)
    fit(model, optimizer=optimizer)
    twin = copy.deepcopy(model)
    kept = fit(model, "train.epochs=1", optimizer=optimizer)
    fresh = fit(twin, "train.epochs=1", optimizer=torch.optim.Adam(twin.parameters(), 0.1))
    assert kept["weights_sha256"] != fresh["weights_sha256"]


def test_what_an_old_loop_leaves_behind_is_named():
    optimizer = torch.optim.SGD((model := network()).parameters(), 0.1)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
    with pytest.raises(expframe.InputError, match="schedulers, which would never be stepped"):
        fit(model, optimizer=optimizer)
    with pytest.raises(expframe.InputError, match="lazy parameters"):
        fit(nn.LazyLinear(2))
    for keys, missing in {("x", "y"): "image", ("image", "target"): "label"}.items():
        train, val = ([dict(zip(keys, pair, strict=True)) for pair in points(8, n)] for n in (0, 1))
        with pytest.raises(expframe.InputError, match=f"'{keys[1]}', and no '{missing}'"):
            expframe.fit(model, train, val, *QUICK, loss=nn.CrossEntropyLoss())
