"""The run that a config describes, as each rank carries it out."""

from collections.abc import Sequence

from expframe.config.resolve import ResolvedConfig
from expframe.distributed.group import Group
from expframe.runs.folder import RunFolder
from expframe.utils.device import describe_platform
from expframe.workflows.finalize import finalize_run
from expframe.workflows.parts import BaselineCheck, build_objective, build_parts, build_terms
from expframe.workflows.stages import can_train, train_or_evaluate
from expframe.workflows.start import facts_of_first_start, record_data_and_model, start_run


def run_workflow(
    config: ResolvedConfig,
    folder: RunFolder,
    group: Group,
    command: Sequence[str],
    check_baseline: BaselineCheck,
) -> None:
    platform = describe_platform(group.device)
    if config.script.name:
        from expframe.workflows.script import run_script

        group.broadcast_from_main(lambda: check_baseline(platform, {}))  # it may bring its own data
        run_script(config, folder, group, command)
        return

    parts = build_parts(config, group, facts_of_first_start(folder, group))
    objective = build_objective(parts, build_terms(config, parts.splits.facts))
    group.broadcast_from_main(lambda: check_baseline(platform, parts.splits.fingerprints()))
    runtime = start_run(config, folder, group, command, parts.trained.facts)
    record_data_and_model(parts, runtime)

    if config.quantize.mode != "none":
        from expframe.workflows.quantize import train_and_quantize  # needs the extra `onnx`

        train_and_quantize(parts, objective, runtime)
        return
    name = "train" if can_train(config, objective) else "eval"
    result = train_or_evaluate(name, parts, objective, runtime)
    finalize_run(name, result, parts, runtime)
