"""The keys under `hydra.launcher` and `hydra.sweeper`: where a sweep runs, and what it tries."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from expframe.config.messages import translate_validation_error
from expframe.config.schema import Count, Names, Natural, Positive, Section
from expframe.utils.nested import walk

S = TypeVar("S", bound=Section)


class Slurm(Section):
    partition: str | None = None
    """sbatch's `--partition`. null: the cluster's default."""
    account: str | None = None
    """sbatch's `--account`. null: the cluster's default."""
    qos: str | None = None
    """sbatch's `--qos`. null: the cluster's default."""
    constraint: str | None = None
    """sbatch's `--constraint`. null: the cluster's default."""
    timeout_min: Count = 60
    """A job's time limit. Shortly before it, the job saves and is queued again."""
    signal_delay_s: Count = 120
    """How many seconds before the time limit the job saves. Allow for a step and a checkpoint."""
    max_num_timeout: Natural = 20
    """How often a job may be queued again before its time limit ends it."""
    nodes: Count = 1
    """Machines per job. The job's `ranks` are spread evenly over them, one Slurm task per rank."""
    gpus_per_node: Count | None = None
    """Usually `ranks` divided by the nodes."""
    cpus_per_task: Count = 1
    """Cores per rank. `train.threads=auto` uses them all."""
    mem_gb: Positive | None = None
    """Memory per node."""
    array_parallelism: Count = 256
    """How many jobs may run at once."""
    setup: Names = Field(default_factory=list)
    """Shell lines that run before each job, such as `module load cuda`."""
    additional_parameters: dict[str, Any] = Field(default_factory=dict)
    """Any other option of sbatch, by its long name."""

    @property
    def code_references(self) -> dict[str, list[Any]]:
        """All these keys go into a shell script, so a stored sweep needs trust for them."""
        return {"hydra.launcher, in sweep.json": [self.model_dump()]}


class Search(Section):
    n_trials: Count = 20
    """The size of the study. Raise it to go on with a finished one."""
    n_jobs: Count = 1
    """How many trials are proposed, and may run, at once."""
    metric: str | None = None
    """The metric to optimise, in the direction that the task declares. null: `train.monitor`."""
    sampler: Literal["tpe", "random"] = "tpe"
    """Optuna's tree-structured Parzen estimator, or random search."""
    n_startup_trials: Count = 10
    """How many trials are random before the estimator takes over."""
    seed: Natural = 0
    """Seeds the sampler's proposals. Training is seeded by `seed`."""
    params: dict[str, Any] | None = None
    """The search space, if it is not given on the command line."""


def validate_section(kind: type[S], key: str, plain: Mapping[str, Any]) -> S:
    try:
        return kind.model_validate(plain)
    except ValidationError as error:
        known = ["hydra", key, *(f"{key}.{name}" for name in kind.model_fields)]
        raise translate_validation_error(error, dict(walk(plain, f"{key}.")), key, known) from None
