"""`expframe list`: every choice of every config group, by task, each with its description."""

from collections import defaultdict

from expframe.cli.arguments import Arguments
from expframe.config.meanings import description_of
from expframe.config.scripts import known_scripts
from expframe.errors import InputError, suggest
from expframe.runs.console import show

_ANY_TASK = "any task"


def list_choices(args: Arguments) -> None:
    catalog = args.composer.catalog
    known = [*catalog.groups(), "script"]
    if unknown := [name for name in args.overrides if name not in known]:
        raise InputError(f"'{unknown[0]}' is no group. {suggest(unknown[0], known)}")
    lines: dict[str, list[str]] = defaultdict(list)
    for group in args.overrides or known:
        for choice in [*catalog.choices(group), *catalog.tuned_choices(group)]:
            file = catalog.file_of(f"{group}/{choice}")
            line = f"  {f'{group}={choice}':<34} {description_of(file) if file else ''}"
            for task in catalog.tasks_of(group, choice) or [_ANY_TASK]:
                lines[task].append(line.rstrip())
        if group == "script":
            lines[_ANY_TASK] += [f"  script {name}" for name in known_scripts()]
    for task in sorted(lines, key=lambda task: (task == _ANY_TASK, task)):
        show(task, *lines[task])
