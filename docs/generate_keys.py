"""Prints keys.md from the schema's fields and their docstrings."""

import ast
import inspect
import json
from itertools import pairwise

from expframe.config.schema import Config, ParameterGroup, Section
from expframe.config.sweeps import Search, Slurm


def docstrings(section):
    (definition,) = ast.parse(inspect.getsource(section)).body
    return {
        field.target.id: after.value.value
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def rows(section, prefix):
    meanings = docstrings(section)
    for name, field in section.model_fields.items():
        if isinstance(default := field.get_default(call_default_factory=True), Section):
            yield from rows(type(default), f"{prefix}{name}.")
        elif name == "parameter_groups":
            yield from rows(ParameterGroup, f"{name}.NAME.")
        else:
            default = (
                ""
                if field.is_required()
                else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            )
            yield f"| `{prefix}{name}` | {default} | {' '.join(meanings[name].split())} |"


print("# Keys\n\nRecipes may bring other defaults: see `expframe --cfg job`.\n")
HEAD = "| Key | Default | Meaning |\n|---|---|---|"
print(HEAD, *rows(Config, ""), sep="\n")
print(
    "\n## Slurm\n\nWith `hydra/launcher=slurm`.\n", HEAD, *rows(Slurm, "hydra.launcher."), sep="\n"
)
print(
    "\n## Search\n\nWith `hydra/sweeper=optuna`.\n", HEAD, *rows(Search, "hydra.sweeper."), sep="\n"
)
