"""`benchmark=performance`: the speed of training and of inference, and the peak of memory."""

import itertools
import resource
import statistics
import time
from collections.abc import Sequence

import torch

from expframe.engine.objective import Objective
from expframe.engine.runtime import Run
from expframe.runs.result import INFERENCE_SPEED, PEAK_MEMORY, TRAINING_SPEED, Stage


def with_performance(stage: Stage, objective: Objective, run: Run) -> Stage:
    """The stage that was timed, with its speeds and memory as its metrics."""
    rates = {TRAINING_SPEED: stage.pop("step_rates", []), INFERENCE_SPEED: _infer(objective, run)}
    rates = {name: timed for name, timed in rates.items() if timed}
    medians = {name: statistics.median(timed) for name, timed in rates.items()}
    memory = max(run.ranks.gather(_peak_bytes(run.ranks.device))) / 1e6
    stage["metrics"] = medians | {PEAK_MEMORY: memory}
    stage["quartiles"] = {name: _quartiles(timed) for name, timed in rates.items()}
    return stage


def _infer(objective: Objective, run: Run) -> list[float]:
    """Samples a second over all ranks, batch by batch: loading, the model and its decoding."""
    settings, rates = run.config.benchmark, []
    batches = run.evaluator.endless_batches(run.data.validation[""])
    run.ranks.gather(None)
    started = time.perf_counter()
    for shard in itertools.islice(batches, settings.warmup + settings.steps):
        run.evaluator.predict(objective.model, shard.batch)  # its copy to the host awaits the GPU
        rates.append(len(shard.indices) / (time.perf_counter() - started))
        run.ranks.pulse.beat()
        started = time.perf_counter()
    batches.close()
    return list(map(sum, zip(*run.ranks.gather(rates[settings.warmup :]), strict=True)))


def _quartiles(rates: Sequence[float]) -> list[float]:
    return statistics.quantiles(rates, method="inclusive")[::2] if rates[1:] else [rates[0]] * 2


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
