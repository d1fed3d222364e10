"""`fit` on stages made by hand, in this process and without a config."""

import signal
from dataclasses import replace

import pytest
import torch
from torch import nn

from expframe import Callback, Interrupted
from expframe.data.batches import GlobalBatch
from expframe.data.loader import MicroBatch
from expframe.engine import checkpointer
from expframe.engine.objective import Objective
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Optimization, Stage
from expframe.engine.trainer import fit
from expframe.runs.folder import RunFolder

INPUTS = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS @ torch.tensor([1.0, -2.0, 0.5])


class Table:
    """Three batches of four rows an epoch, each cut into two micro-batches."""

    steps_per_epoch, shards, is_fetched = 3, 2, False

    def load(self, start, stop, shards):
        for step in range(start, stop):
            rows = [[4 * (step % 3) + shard, 4 * (step % 3) + shard + 2] for shard in shards]
            yield GlobalBatch(
                step, 4, [MicroBatch(r, {"x": INPUTS[r], "y": TARGETS[r]}, []) for r in rows]
            )

    def describe_sample(self, index):
        return f"row {index}"


def squared_error(model, batch, step, terms):
    return {"squared": (model(batch["x"])[:, 0] - batch["y"]) ** 2}


def make_model():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    return model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def make_stage():
    model, optimizer = make_model()
    optimization = Optimization(optimizer, schedule=lambda at: 1 - at.share, clip_norm=2.0)
    return Stage("mine", Objective(model, squared_error), optimization, Table(), steps=9)


class StopAt(Callback):
    def __init__(self, runtime, step):
        self.heartbeat, self.step, self.interrupted_at = runtime.group.heartbeat, step, None

    def on_step(self, context, losses):
        if context.step == self.step - 1:  # the ranks agree on it during the next step
            self.heartbeat.request_stop(signal.SIGTERM)

    def on_interrupt(self, context):
        self.interrupted_at = context.step


def stop_after_step_five(folder):
    runtime = Runtime(RunFolder(folder))
    callback = StopAt(runtime, 5)
    with pytest.raises(Interrupted):
        fit(make_stage(), replace(runtime, callbacks={"stop": callback}))
    return callback


def test_a_stage_trains_as_a_plain_loop_does(tmp_path):
    result = fit(stage := make_stage(), Runtime(RunFolder(tmp_path)))

    model, optimizer = make_model()
    losses = []
    for step in range(9):
        rows = slice(4 * (step % 3), 4 * (step % 3) + 4)
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 9)
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(INPUTS[rows])[:, 0], TARGETS[rows])).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        losses.append(loss.item())
    torch.testing.assert_close(stage.objective.model.state_dict(), model.state_dict())
    means = [sum(losses[start : start + 3]) / 3 for start in (0, 3, 6)]
    assert [epoch["loss"] for epoch in result["history"]] == pytest.approx(means, rel=1e-5)


def test_a_stopped_stage_tells_its_callbacks_and_resumes_to_the_same_weights(tmp_path):
    expected = fit(whole := make_stage(), Runtime(RunFolder(tmp_path / "whole")))
    assert stop_after_step_five(tmp_path / "run").interrupted_at == 5
    result = fit(resumed := make_stage(), Runtime(RunFolder(tmp_path / "run")))
    assert torch.equal(resumed.objective.model.weight, whole.objective.model.weight)
    assert (result["history"], result["exact"]) == (expected["history"], True)


def test_a_resume_across_a_change_of_the_arithmetic_goes_on_and_is_not_exact(tmp_path, monkeypatch):
    stop_after_step_five(tmp_path)
    monkeypatch.setattr(checkpointer, "NUMERICS_VERSION", checkpointer.NUMERICS_VERSION + 1)
    result = fit(make_stage(), Runtime(RunFolder(tmp_path)))
    assert (result["steps"], result["exact"]) == (9, False)
