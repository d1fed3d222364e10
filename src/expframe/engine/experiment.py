"""The run that a config describes, as each rank carries it out."""

import logging
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import torch

from expframe.benchmark.baseline import Baseline
from expframe.benchmark.comparable import require_data, require_machine
from expframe.config.instantiate import instantiate
from expframe.config.schema import Config
from expframe.data.build import Facts
from expframe.engine.assembly import build_objective, build_task
from expframe.engine.devices import configure_kernels, describe_platform
from expframe.engine.evaluation import Evaluator
from expframe.engine.initial_weights import load_initial_weights
from expframe.engine.loop import fit
from expframe.engine.monitor import Monitor
from expframe.engine.objective import Objective
from expframe.engine.optimizers import build_optimizer
from expframe.engine.performance import with_performance
from expframe.engine.ranks import Ranks
from expframe.engine.reporter import Reporter, build_callbacks
from expframe.engine.run import Run
from expframe.engine.script import run_script
from expframe.engine.splits import build_data
from expframe.engine.weights import (
    copy_weights,
    read_weights,
    weights_file,
    weights_sha256,
    write_weights,
)
from expframe.errors import RunFailed
from expframe.processes import usable_cores
from expframe.runs.folder import RunFolder
from expframe.runs.journal import Journal
from expframe.runs.provenance import Environment, record_start
from expframe.runs.result import PERFORMANCE_DIRECTIONS, Stage

log = logging.getLogger(__name__)


def run_experiment(config: Config, folder: RunFolder, ranks: Ranks, command: Sequence[str]) -> None:
    if config.script.name:
        run = _begin(config, folder, ranks, weights_facts=None)
        _announce_start(run, command)
        _complete(*run_script(run, on_stage=_announce_stage))
        return
    run, objective = assemble(config, folder, ranks)
    _announce_start(run, command)
    _announce_stage(run, objective)
    if run.data.train is None or not list(objective.parameters()):
        name, stage = "eval", _evaluate_only("eval", objective, run)
    else:
        optimizer = build_optimizer(config, objective.parameters_by_name())
        schedule = instantiate("schedule", config.schedule)
        name, stage = "train", fit("train", objective, run.data.train, optimizer, schedule, run)
    _complete(name, stage, objective, run)


def assemble(config: Config, folder: RunFolder, ranks: Ranks) -> tuple[Run, Objective]:
    has_begun = ranks.from_main(lambda: bool(folder.checkpoint_files()))
    weights, weights_facts = None, None
    if (source := config.init.weights) and not has_begun:  # else the checkpoint has them
        weights, weights_facts = ranks.main_first(lambda: read_weights(weights_file(source)))
    run = _begin(config, folder, ranks, weights_facts)
    objective = ranks.main_first(
        lambda: build_objective(config, run.task, run.data.facts, ranks.device)
    )
    if weights is not None:
        load_initial_weights(objective.model, weights, config.init)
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
    return Run(run_id, config, folder, ranks, task, data, evaluator, monitor, callbacks, journal)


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
    parameters = sum(parameter.numel() for parameter in objective.model.parameters())
    sizes = ", ".join(f"{name} {size:,}" for name, size in run.data.sizes().items())
    log.info("Samples:  %s", sizes)
    log.info("Model:    %s, %s parameters", type(objective.model).__name__, f"{parameters:,}")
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
    reporter = Reporter(run, name, objective.model)
    reporter.start(step=0, is_resume=False)
    started, is_timed = time.perf_counter(), run.config.benchmark.mode == "performance"
    metrics = {} if is_timed else reporter.evaluate(objective.model, step=0, epoch=0)
    return Stage(
        metrics=metrics,
        steps=0,
        history=[],
        initial_metrics=metrics,
        scored_weights="last",
        scored_step=0,
        stopped_early=False,
        skipped_steps=0,
        samples_per_second=None,
        exact=run.is_exact,
        seconds={"evaluation": time.perf_counter() - started},
    )


def _complete(name: str, stage: Stage, objective: Objective, run: Run) -> None:
    reporter = Reporter(run, name, objective.model)
    is_timed = run.config.benchmark.mode == "performance"
    if is_timed:
        stage = with_performance(stage, objective, run)
    elif run.data.test is not None:
        test_metrics = run.evaluator.score(objective.model, {"test": run.data.test})
        reporter.log(stage["steps"], len(stage["history"]), test_metrics)
        stage["metrics"] = stage["metrics"] | test_metrics

    weights = copy_weights(objective.model)
    hashes = run.ranks.gather(weights_sha256(weights))
    if len(set(hashes)) > 1:
        raise RunFailed(
            "The ranks ended with different weights. "
            "A callback that changes the model must set every_rank = True."
        )
    scored = {name: samples for name, samples in run.data.splits().items() if name != "train"}
    reports = {} if is_timed else run.evaluator.report(objective.model, scored, run.folder.reports)
    earlier = run.ranks.from_main(run.folder.read_result)
    stages = {**earlier.get("stages", {}), name: stage}
    result: dict[str, Any] = {**earlier, **stage, "stages": stages}
    result["exact"] = all(own["exact"] for own in stages.values())
    result |= {"reports": reports, "weights_sha256": hashes[0], "status": "completed"}
    if is_timed:
        result.pop("step_rates", None)
        result |= {"directions": PERFORMANCE_DIRECTIONS, "monitor": next(iter(stage["metrics"]))}
    if run.ranks.is_main:
        write_weights(run.folder.weights_file, weights, run.data.facts)
    reporter.call("on_end", stage["steps"], result)
    run.ranks.gather(None)
    run.ranks.from_main(lambda: run.folder.write_result(result))
