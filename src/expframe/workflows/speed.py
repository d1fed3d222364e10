"""`benchmark=performance`: the speed of training and of inference, and the peak of memory."""

import itertools
import time
from contextlib import closing

import numpy as np

from expframe.runs.result import INFERENCE_SPEED, PEAK_MEMORY, TRAINING_SPEED, StageResult
from expframe.utils.device import peak_memory_bytes
from expframe.workflows.parts import Parts


def measure_speed(stage: StageResult, parts: Parts) -> None:
    """Times inference too, and makes the speeds and the memory the timed stage's metrics."""
    rates = {TRAINING_SPEED: stage.pop("step_rates", []), INFERENCE_SPEED: _time_inference(parts)}
    rates = {name: timed for name, timed in rates.items() if timed}
    memory = max(parts.group.all_gather(peak_memory_bytes(parts.group.device))) / 1e6
    stage["metrics"] = {name: float(np.median(timed)) for name, timed in rates.items()}
    stage["metrics"][PEAK_MEMORY] = memory
    stage["quartiles"] = {name: np.quantile(r, [0.25, 0.75]).tolist() for name, r in rates.items()}


def _time_inference(parts: Parts) -> list[float]:
    """Samples a second over all ranks, batch by batch: loading, the model and its decoding."""
    benchmark, evaluator, rates = parts.config.benchmark, parts.validation.evaluator, []
    parts.group.barrier()
    started = time.perf_counter()
    with closing(evaluator.endless_batches(parts.splits.val)) as batches:
        for loaded in itertools.islice(batches, benchmark.warmup + benchmark.steps):
            evaluator.predict(parts.model, loaded.batch)  # its copy to the host awaits the GPU
            rates.append(len(loaded.indices) / (time.perf_counter() - started))
            parts.group.heartbeat.beat()
            started = time.perf_counter()
    return list(map(sum, zip(*parts.group.all_gather(rates[benchmark.warmup :]), strict=True)))
