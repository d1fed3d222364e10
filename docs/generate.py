"""Writes the pages under docs/reference/ from the schema, the configs, the verbs and the API."""

import inspect
import json
import pkgutil
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from expframe.cli.verbs import TRAIN, VERBS, command_line
from expframe.config.catalog import Catalog
from expframe.config.meanings import (
    Key,
    description_of,
    docstrings_of_fields,
    hydra_keys,
    keys_in,
    schema_keys,
)

FOLDER = Path(__file__).with_name("reference")
NOTICE = "<!-- `make docs` writes this page from the code. -->"
PUBLIC_MODULES = ["expframe", "expframe.data", "expframe.models", "expframe.tasks"]
TRANSFORM_MODULES = [
    "expframe.data.transforms",
    "expframe.models.hub_transforms",
    *(f"expframe.tasks.{task}.transforms" for task in ("detection", "depth", "dense_matching")),
]
PAGE_OF_GROUP = {"model": "models", "dataset": "datasets", "task": "tasks"}
_FOR_EXPFRAME = re.compile(r".*\._target_|dataset\.(name|task|for_task)|task\.name")
catalog = Catalog()


def prose(text: str) -> str:
    """Keeps `<database>`, `train/*.tar` and `a | b` from being read as markup."""
    parts = text.split("`")
    parts[::2] = (re.sub(r"([*|\[\]])", r"\\\1", p).replace("<", "&lt;") for p in parts[::2])
    return "`".join(parts)


def table(keys: Iterable[Key]) -> str:
    rows = [
        f"| `{name}` | {'' if default is ... else f'`{json.dumps(default)}`'} | {prose(meaning)} |"
        for name, default, meaning in keys
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""


def keys_page() -> Iterator[str]:
    yield "# Keys"
    yield (
        "Every config has these keys. A recipe may bring other defaults, so ask "
        "`expframe explain KEY` with your overrides for the value that you will get. "
        "[Models](models.md), [data sets](datasets.md), [tasks](tasks.md) and the "
        "[other groups](choices.md) have keys of their own."
    )
    keys = schema_keys()
    sections = dict.fromkeys(key.name.partition(".")[0] for key in keys if "." in key.name)
    yield table(key for key in keys if "." not in key.name)
    for section in sections:
        yield f"## {section}"
        yield table(key for key in keys if key.name.startswith(f"{section}."))
    yield "## hydra"
    yield "The launcher's need `hydra/launcher=slurm`, and the sweeper's `hydra/sweeper=optuna`."
    yield table(hydra_keys())


def own_keys(group: str, choice: str) -> list[Key]:
    """The arguments that a choice brings. One that only gives values to another's brings none."""
    file, loaded = catalog.file_of(f"{group}/{choice}"), catalog.load(f"{group}/{choice}")
    keys = keys_in(file, "" if loaded.header["package"] == "_global_" else group)
    built = tuple(key.name.removesuffix("_target_") for key in keys if "_target_" in key.name)
    nodes = (*built, "task.") if group == "task" else built
    return [k for k in keys if k.name.startswith(nodes) and not _FOR_EXPFRAME.fullmatch(k.name)]


def choices_of(group: str, heading: str) -> Iterator[str]:
    with_keys, others = {}, []
    for choice in [*catalog.choices(group), *catalog.tuned_choices(group)]:
        about = prose(description_of(catalog.file_of(f"{group}/{choice}")))
        if group != "experiment" and (tasks := catalog.tasks_of(group, choice)):
            about += f" For {', '.join(task.replace('_', ' ') for task in tasks)}."
        is_recipe = group == "experiment" or "/" in choice
        if keys := [] if is_recipe else own_keys(group, choice):
            with_keys[choice] = about, keys
        else:
            others.append(f"| `{group}={choice}` | {about} |")
    if others:
        yield "\n".join(["| Choice | Is |", "|---|---|", *others])
    for choice, (about, keys) in with_keys.items():
        yield from (f"{heading} {group}={choice}", about, table(keys))


def group_page(group: str, title: str) -> Iterator[str]:
    yield f"# {title}"
    yield (
        f"`{group}=NAME` picks one of these. Those in the first table have no keys of their own: "
        "they are yours to fill in, or they give other values to one of the choices below."
    )
    yield from choices_of(group, "##")


def other_groups_page() -> Iterator[str]:
    yield "# Other groups"
    yield "`GROUP=NAME` picks a choice. One that is named `tuned/...` holds a recipe's values."
    for group in catalog.groups():
        if group not in PAGE_OF_GROUP:
            yield f"## {group}"
            yield from choices_of(group, "###")


def verbs_page() -> Iterator[str]:
    yield "# Verbs"
    yield "`expframe VERB --help` prints the same. Without a verb, `expframe` trains."
    for name, verb in {None: TRAIN, **VERBS}.items():
        yield f"## {command_line(name, '')}"
        yield "\n".join(["```sh", *(command_line(name, e) for e in verb.examples), "```"])
        yield f"`{command_line(name, verb.usage)}`: {verb.summary}. {prose(verb.details)}"
        if verb.flags:
            rows = (f"| `{flag}` | {prose(meaning)} |" for flag, meaning in verb.flags.items())
            yield "\n".join(["| Flag | Meaning |", "|---|---|", *rows])


def signature_of(function) -> str:
    """Names and defaults. The annotations would show private paths."""
    signature = inspect.signature(function)
    shown = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = [parameter for parameter in shown if parameter.name != "self"]
    return str(signature.replace(parameters=shown, return_annotation=signature.empty))


def doc_of(thing) -> str:
    """A dataclass without a docstring has its signature for one."""
    text = inspect.cleandoc(vars(thing).get("__doc__") or thing.__doc__ or "")
    return "" if text.startswith(f"{thing.__name__}(") else prose(text)


def row_of_callable(name: str, thing) -> str:
    return f"| `{name}{signature_of(thing)}` | {' '.join(doc_of(thing).split())} |"


def members_of(kind: type) -> Iterator[str]:
    """What it declares, and none of its bases does."""
    fields, inherited = docstrings_of_fields(kind), {n for b in kind.__bases__ for n in dir(b)}
    for name in dict.fromkeys([*vars(kind).get("__annotations__", {}), *vars(kind)]):
        member = getattr(kind, name, None)
        if name in inherited or (name.startswith("_") and name != "__call__"):
            continue
        if inspect.isfunction(member):
            yield row_of_callable(name, member)
        else:
            text = member.__doc__ or "" if isinstance(member, property) else fields.get(name, "")
            yield f"| `{name}` | {prose(' '.join(text.split()))} |"


ALIASES = {
    "Sample": "One item of a data set: a dict, usually with `image` and its labels.",
    "Batch": "Several samples, as a task's `collate` has joined them: a dict of tensors.",
    "Terms": "The config's loss terms as one function, from (output, batch, step) to each "
    "term's weighted values.",
}


def api_page() -> Iterator[str]:
    yield "# Python API"
    yield "These names are public. Any other may change."
    for module in PUBLIC_MODULES:
        yield f"## {module}"
        for name in sorted(pkgutil.resolve_name(module).__all__):
            thing = pkgutil.resolve_name(f"{module}:{name}")
            yield f"### {module}.{name}"
            if name in ALIASES:
                yield ALIASES[name]
            elif inspect.isclass(thing) and name[0].isupper():
                yield doc_of(thing)
                if rows := list(members_of(thing)):
                    yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])
            else:
                yield from (f"`{name}{signature_of(thing)}`", doc_of(thing))


def transforms_page() -> Iterator[str]:
    yield "# Transforms"
    yield (
        "A step of `transforms.train` or `transforms.eval` names one of these as its `_target_`, "
        "with the arguments beside it. [Transforms and images](../transforms.md) has an example."
    )
    for name in TRANSFORM_MODULES:
        module = pkgutil.resolve_name(name)
        offered = vars(module).get("__all__", [])
        rows = [
            row_of_callable(kind.__name__, kind)
            for _, kind in inspect.getmembers(module, inspect.isclass)
            if (kind.__module__ == name or kind.__name__ in offered)
            and not inspect.isabstract(kind)
        ]
        yield from (f"## {name}", "\n".join(["| Transform | Does |", "|---|---|", *rows]))


def pages() -> dict[str, str]:
    parts = {
        "keys": keys_page(),
        "models": group_page("model", "Models"),
        "datasets": group_page("dataset", "Data sets"),
        "tasks": group_page("task", "Tasks"),
        "choices": other_groups_page(),
        "transforms": transforms_page(),
        "verbs": verbs_page(),
        "api": api_page(),
    }
    return {
        f"{name}.md": "\n\n".join([next(blocks), NOTICE, *filter(None, blocks)]) + "\n"
        for name, blocks in parts.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
