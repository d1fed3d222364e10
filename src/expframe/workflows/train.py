"""The run that a config describes, as each rank carries it out."""

import logging
import textwrap
import time
from collections.abc import Sequence

import torch

from expframe.config.instantiate import instantiate
from expframe.config.schema import Config
from expframe.data.scan import warn_of_shared_files
from expframe.distributed.device import configure_kernels, describe_platform
from expframe.distributed.group import Ranks
from expframe.engine.evaluator import Evaluator
from expframe.engine.monitor import Monitor
from expframe.engine.objective import Objective
from expframe.engine.reporter import Reporter, build_callbacks
from expframe.engine.runtime import Run
from expframe.engine.splits import build_data
from expframe.engine.trainer import fit
from expframe.engine.weights import read_weights, weights_file
from expframe.gate.baseline import Baseline
from expframe.gate.comparable import require_data, require_machine
from expframe.runs.folder import RunFolder
from expframe.runs.metrics_writer import Journal
from expframe.runs.provenance import CodeDiff, Environment, record_start
from expframe.runs.result import Stage, untrained_stage
from expframe.utils.system import usable_cores
from expframe.workflows.datasets import Facts
from expframe.workflows.finalize import complete
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.model import build_objective, build_task
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.script import run_script

log = logging.getLogger(__name__)


def run_experiment(config: Config, folder: RunFolder, ranks: Ranks, command: Sequence[str]) -> None:
    if config.script.name:
        run = _begin(config, folder, ranks, weights_facts=None)
        _announce_start(run, command)
        complete(*run_script(run, on_stage=_announce_stage))
        return
    run, objective = assemble(config, folder, ranks)
    _announce_start(run, command)
    _announce_stage(run, objective)
    if config.quantize.mode == "none":
        name = "train" if _can_train(objective, run) else "eval"
        complete(name, _first_stage(name, objective, run), objective, run)
    else:
        _run_chain(objective, run)


def _run_chain(objective: Objective, run: Run) -> None:
    from expframe.workflows.quantize import plan_simulation, quantize, ship  # needs an extra

    simulation = plan_simulation(run, objective.model)
    with objective.left_alike():
        in_float = _first_stage("float", objective, run)
    if run.config.benchmark.mode in ("epoch_accuracy", "performance"):
        complete("float", in_float, objective, run)
        return
    _record_stage(run, "float", in_float)
    run, quantized, stage = quantize(run, objective, simulation, in_float)
    if run.config.quantize.mode == "ptq":  # its epochs and its loss are none of training's
        stage["history"] = []
    _record_stage(run, "quantized", stage)
    shipped, onnx, quantization = ship(run, objective.model, quantized.model, simulation)
    quantized.model = shipped  # with the same weights
    steps_taken = {key: value for key, value in stage.items() if key != "metrics"}
    steps_taken["history"] = stage["history"] or in_float["history"]
    complete("onnx", onnx, quantized, run, quantization=quantization, **steps_taken)


def _record_stage(run: Run, name: str, stage: Stage) -> None:
    if run.ranks.is_main:
        run.folder.update_result(stages=run.folder.read_result()["stages"] | {name: stage})


def _can_train(objective: Objective, run: Run) -> bool:
    return run.config.train.epochs != 0 and bool(list(objective.parameters()))


def _first_stage(name: str, objective: Objective, run: Run) -> Stage:
    if run.data.train is None or not _can_train(objective, run):
        return _evaluate_only(name, objective, run)
    optimizer = build_optimizer(run.config, objective.parameters_by_name())
    schedule = instantiate("schedule", run.config.schedule)
    return fit(name, objective, run.data.train, optimizer, schedule, run)


def assemble(config: Config, folder: RunFolder, ranks: Ranks) -> tuple[Run, Objective]:
    has_begun = config.train.epochs != 0 and ranks.from_main(
        lambda: bool(folder.checkpoint_files())
    )
    stored = None
    if (source := config.init.weights) and not has_begun:  # else the checkpoint has them
        stored = ranks.main_first(lambda: read_weights(weights_file(source)))
    run = _begin(config, folder, ranks, stored.facts if stored else None)
    objective = ranks.main_first(
        lambda: build_objective(config, run.task, run.data.facts, ranks.device)
    )
    if stored is not None:
        objective.model = with_initial_weights(objective.model, stored, config)
    return run, objective


def _begin(config: Config, folder: RunFolder, ranks: Ranks, weights_facts: Facts | None) -> Run:
    configure_kernels(config, ranks.device)
    run_id = ranks.from_main(lambda: folder.read_result().get("id", ""))
    data = ranks.main_first(lambda: build_data(config, weights_facts))
    if config.benchmark.file:
        baseline = Baseline.read(config.benchmark.file)
        here = Environment.of(describe_platform(ranks.device), usable_cores(), {})
        ranks.from_main(lambda: require_machine(baseline, config, here))
        if not config.script.name:  # which may bring data of its own
            require_data(baseline, data.fingerprints())
    task = build_task(config, data.facts)
    evaluator, monitor = Evaluator(config, task, ranks), Monitor.of(config, task)
    callbacks, journal = build_callbacks(config, ranks.is_main), Journal(folder)
    diff = CodeDiff(folder, config.sources.files)
    return Run(
        run_id, config, folder, ranks, task, data, evaluator, monitor, callbacks, journal, diff
    )


def _announce_start(run: Run, command: Sequence[str]) -> None:
    if not run.ranks.is_main:
        return
    config, platform = run.config, describe_platform(run.ranks.device)
    log.info("Folder:   %s", run.folder.path)
    log.info("Hardware: %s, %d cores", platform, usable_cores())
    log.info(
        "Layout:   ranks %d, shards %s, threads %s, seed %s, %s",
        *(run.ranks.size, config.train.shards, config.train.threads, config.seed),
        "exact" if run.is_exact else "not exact",
    )
    if run.data.facts:
        log.info("Data:     %s", textwrap.shorten(str(run.data.facts)[1:-1], 160))
    record_start(run.folder, command, {"platform": platform, "cuda": torch.version.cuda})


def _announce_stage(run: Run, objective: Objective) -> None:
    if not run.ranks.is_main:
        return
    run.code_diff.update()
    parameters = sum(parameter.numel() for parameter in objective.model.parameters())
    sizes = ", ".join(f"{name} {size:,}" for name, size in run.data.sizes().items())
    log.info("Samples:  %s", sizes)
    log.info("Model:    %s, %s parameters", type(objective.model).__name__, f"{parameters:,}")
    warn_of_shared_files(run.data.splits())
    if run.config.log.model:
        log.info("%s", objective.model)
    run.folder.update_result(
        parameters=parameters,
        monitor=run.monitor.name,
        directions=run.monitor.directions,
        data=run.data.fingerprints(),
        dropped=run.data.dropped(),
        eval_samples=len(run.data.validation[""]),
    )


def _evaluate_only(name: str, objective: Objective, run: Run) -> Stage:
    run.journal.enter_stage(name)
    has_progress, earlier = run.ranks.from_main(
        lambda: (run.folder.has_progress(), run.folder.read_result())
    )
    if has_progress and name in earlier.get("stages", {}):
        return earlier["stages"][name]  # a later stage was interrupted
    reporter = Reporter(run, name, objective.model)
    reporter.start(step=0, is_resume=False)
    started, is_timed = time.perf_counter(), run.config.benchmark.mode == "performance"
    metrics = {} if is_timed else reporter.evaluate(objective.model, step=0, epoch=0)
    return untrained_stage(metrics, run.is_exact, time.perf_counter() - started)
