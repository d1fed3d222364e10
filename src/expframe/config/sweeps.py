"""The keys under `hydra.launcher` and `hydra.sweeper`: where a sweep runs, and what it tries."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from expframe.config.schema import Count, Names, Natural, Positive, Section
from expframe.errors import InputError, describe_demands, suggest

S = TypeVar("S", bound=Section)


class Slurm(Section):
    partition: str | None = None
    """As for sbatch. null leaves a key to the cluster's default."""
    account: str | None = None
    """Likewise."""
    qos: str | None = None
    """Likewise."""
    constraint: str | None = None
    """Likewise."""
    timeout_min: Count = 60
    """A job's time limit. Shortly before it, the job saves and is queued again."""
    signal_delay_s: Count = 120
    """How long before the limit that is: enough for a step and a checkpoint."""
    max_num_timeout: Natural = 20
    """How often a job may be queued again before its time limit ends it."""
    nodes: Count = 1
    """Machines a job. Its `ranks` are spread evenly over them, one task each."""
    gpus_per_node: Count | None = None
    """Usually `ranks` divided by the nodes."""
    cpus_per_task: Count = 1
    """Cores a rank, which `train.threads=auto` follows."""
    mem_gb: Positive | None = None
    """Memory a node."""
    array_parallelism: Count = 256
    """How many jobs may run at once."""
    setup: Names = Field(default_factory=list)
    """Shell lines that run before each job, such as `module load cuda`."""
    additional_parameters: dict[str, Any] = Field(default_factory=dict)
    """Any other option of sbatch, by its long name."""

    @property
    def code_references(self) -> dict[str, list[Any]]:
        """These keys become a shell script."""
        return {"hydra.launcher, in sweep.json": [self.model_dump()]}


class Search(Section):
    n_trials: Count = 20
    """The size of the study. Raise it to go on with a finished one."""
    n_jobs: Count = 1
    """How many trials are proposed, and may run, at once."""
    metric: str | None = None
    """Optimised in its own direction. null: `train.monitor`."""
    sampler: Literal["tpe", "random"] = "tpe"
    """Optuna's tree-structured Parzen estimator, or chance alone."""
    n_startup_trials: Count = 10
    """How many trials are random before the estimator takes over."""
    seed: Natural = 0
    """Of the proposals. A run's own is `seed`."""
    params: dict[str, Any] | None = None
    """The space, if it is not given on the command line."""


def checked_section(kind: type[S], key: str, plain: Mapping[str, Any]) -> S:
    try:
        return kind.model_validate(plain)
    except ValidationError as error:
        mistake = error.errors()[0]
        name = str(mistake["loc"][0])
        if mistake["type"] == "extra_forbidden":
            message = f"Unknown key '{key}.{name}'. {suggest(name, kind.model_fields)}"
        else:
            demand = describe_demands([mistake["msg"]])
            message = f"{key}.{name}={mistake['input']!r} is impossible: {demand}."
        raise InputError(message) from None
