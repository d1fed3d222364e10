"""The keys that each verb reads. Training and `check` read all, and a key that is typed for another
verb must act there too."""

from collections.abc import Collection, Iterable

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.utils.nested import is_under

MODEL = ("task", "model", "transforms.size", "transforms.range", "transforms.eval")
HOLDOUT = ("data.holdout", "data.folds", "data.fold", "data.holdout_seed")
SCORED_DATA = ("dataset", "data.eval", "data.test", *HOLDOUT)
_FETCHING = ("data.shard_cache_mb", "data.retries")
_READING = ("data.cache_mb", *_FETCHING)
_WEIGHTS = (
    *("init.weights", "init.key", "init.rename", "init.fresh", "init.ignore"),
    *("eval.weights", "train.channels_last", "train.threads"),
)
_DEVICE = (
    "device",
    "cuda.devices",
    "cuda.tf32",
    "cuda.benchmark",
    "train.precision",
    "train.exact",
)

PREDICT = (*MODEL, *_WEIGHTS, *_DEVICE)
EXPORT = (*MODEL, *_WEIGHTS, "dataset", "data.holdout", "data.folds", *_FETCHING)
ANALYZE = (*PREDICT, *SCORED_DATA, "metrics", *_READING, "train.monitor", "eval.batch_size")
EVAL = (
    *(*PREDICT, *SCORED_DATA, "metrics", *_READING, "data.overfit", "cuda.pin_memory"),
    *("train.batch_size", "train.shards", "train.workers", "train.monitor", "eval.batch_size"),
    *("ranks", "launch", "parallel.backend", "parallel.host", "parallel.port", "hydra"),
    *("tags", "note", "log.model", "log.pictures", "log.trace", "callbacks"),
    *("benchmark", "quantize"),
)
QUANTIZE = (
    *(
        *EVAL,
        "seed",
        "loss",
        "sampler",
        "transforms.train",
        "data",
        "unlabelled",
        "parameter_groups",
    ),
    *("train.clip_norm", "train.ema", "train.epoch_fraction", "train.freeze_batch_norm"),
    *("train.max_steps", "train.profile", "optimizer.fused", "bad_steps", "checkpoint", "log"),
    *("eval.every_epochs", "eval.every_steps", "eval.epochs", "code"),
    *("parallel.find_unused_parameters", "parallel.sync_batch_norm"),
)
RESUME = tuple(Config.model_fields)

_KEY_OF_GROUP = {"parallel": "parallel.layout", "optimizer": "optimizer._target_"}


def is_read(key: str, read: Collection[str]) -> bool:
    """`key` may name a whole section, as a group's choice does."""
    key = _KEY_OF_GROUP.get(key, key.replace("/", "."))
    if key.partition(".")[0] not in (*Config.model_fields, "hydra"):
        return True  # an experiment, or a group of the user's own
    return any(is_under(key, known) or is_under(known, key) for known in read)


def require_read(verb: str, keys: Iterable[str], read: Collection[str], remedy: str) -> None:
    if idle := sorted(key for key in keys if not is_read(key, read)):
        raise InputError(f"`expframe {verb}` does not read {', '.join(idle)}. {remedy}")
