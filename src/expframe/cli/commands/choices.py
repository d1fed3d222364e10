"""`expframe list`: every choice of every config group, by task."""

from collections import defaultdict

from expframe.cli.arguments import Arguments
from expframe.config.scripts import known_scripts
from expframe.runs.console import show


def list_choices(args: Arguments) -> None:
    catalog = args.composer.catalog
    by_task: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group in catalog.groups():
        for choice in catalog.choices(group):
            for task in catalog.tasks_of(group, choice) or ["any task"]:
                by_task[task][group].append(choice)
    for task in sorted(by_task, key=lambda task: (task == "any task", task)):
        show(task)
        for group, choices in by_task[task].items():
            show(f"  {group:<12}{', '.join(choices)}")
    show(f"  {'script':<12}{', '.join(known_scripts())}")
