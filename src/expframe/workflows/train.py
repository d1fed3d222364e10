"""The run that a config describes, as each rank carries it out."""

from collections.abc import Sequence

from expframe.config.resolve import ResolvedConfig
from expframe.distributed.group import Group
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity
from expframe.runs.parent import parent_of
from expframe.utils.device import describe_platform
from expframe.workflows.finalize import finalize_run
from expframe.workflows.identify import first_start_of
from expframe.workflows.parts import BaselineCheck, build_objective, build_parts, build_terms
from expframe.workflows.stages import can_train, train_or_evaluate
from expframe.workflows.start import first_start_if_resumed, start_run, verify_and_record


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

        group.broadcast_from_main(
            lambda: check_baseline(platform, Identity())
        )  # it has its own data
        run_script(config, folder, group, command)
        return

    first_start = first_start_if_resumed(folder, group)
    is_resume = first_start is not None
    if config.init.checkpoint and not is_resume:
        first_start = first_start_of(parent_of(config))
    parts = build_parts(config, group, first_start)
    objective = build_objective(parts, build_terms(config, parts.splits.facts))
    group.broadcast_from_main(lambda: check_baseline(platform, parts.data_identity))
    runtime = start_run(config, folder, group, command, parts.trained.facts)
    verify_and_record(parts, runtime, is_resume)

    if config.quantize.mode != "none":
        from expframe.workflows.quantize import train_and_quantize  # needs the extra `onnx`

        train_and_quantize(parts, objective, runtime)
        return
    name = "train" if can_train(config, objective) else "eval"
    result = train_or_evaluate(name, parts, objective, runtime)
    finalize_run(name, result, parts, runtime)
