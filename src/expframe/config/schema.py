"""Every config key, with its type, default and meaning. `explain` and the manual read them here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
)

from expframe.migration import DECAY_RULES
from expframe.utils.constraints import Probability


def _require_target(node: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(node.get("_target_"), str):
        raise ValueError("needs a '_target_' key that names a class, such as my_file.MyClass")
    return node


def _without_null_target(node: Any) -> Any:
    if isinstance(node, dict) and node.get("_target_") is None:
        return {name: value for name, value in node.items() if name != "_target_"}
    return node


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _without_nulls(named: Any) -> Any:
    """Null switches a loss term off, and leaves an optimiser's argument at its default."""
    if isinstance(named, dict):
        return {name: node for name, node in named.items() if node is not None}
    return named


Count = Annotated[int, Field(strict=True, gt=0)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NotNegative = Annotated[float, Field(strict=True, ge=0)]
Fraction = Annotated[Probability, Field(strict=True)]
ProperFraction = Annotated[Fraction, Field(gt=0, lt=1)]
Bits = Annotated[int, Field(strict=True, ge=2, le=8)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Auto = Literal["auto"]
Component = Annotated[dict[str, Any], AfterValidator(_require_target)]
Components = Annotated[dict[str, Component], BeforeValidator(_without_nulls)]
Optimizer = Annotated[Component, BeforeValidator(_without_nulls)]

# expframe reads these keys of a node itself, and does not pass them to its `_target_`.
RESERVED_DATASET_KEYS = ("name", "task", "weight")
RESERVED_OPTIMIZER_KEYS = ("reference_batch",)
RESERVED_METRIC_KEYS = ("direction", "key")
MAX_QAT_EPOCHS = 25


def tasks_of(dataset: Mapping[str, Any]) -> list[str]:
    """Those that a data set's node says it is for. With none, it fits any."""
    return list(_as_list(dataset.get("task") or []))


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        ser_json_inf_nan="constants",  # a component's own argument may be infinite
    )


class Data(Section):
    weight: Positive = 1.0
    """How often `dataset` is drawn, relative to the sets in `data.mix`."""
    mix: Components = {}
    """More training sets by name, each with its `weight`."""
    eval: Components = {}
    """More evaluation sets by name, reported as `name/metric`."""
    holdout: ProperFraction | None = None
    """Validate on this fraction of the training set, which is then not trained on."""
    folds: Annotated[int, Field(strict=True, ge=2)] | None = None
    """Cross-validation: cut the training set into this many parts, and validate on one of them."""
    fold: Natural = 0
    """The part to validate on, counted from 0."""
    labelled: Count | None = None
    """Train on only this many of `dataset`'s samples, with each class at its usual share."""
    holdout_seed: Natural = 0
    """Chooses the held-out samples, the folds and the labelled samples, and seeds data sets'
    constructors, alike for every `seed`."""
    test: bool = False
    """Score the test split once, at the end, as `test/metric`."""
    cache_mb: NotNegative = 1000.0
    """The budget of the cache of decoded images, keypoints and frozen trunks' features, on disk.
    0 turns it off."""
    shard_cache_mb: Positive = 20000.0
    """The budget of the cache of fetched shards, on disk. A machine's ranks share it."""
    retries: Natural = 8
    """How often a failed read of a store is tried again. The pauses double from 1 s to 30 s."""
    accept_change: bool = False
    """Resume although samples were replaced, as after mending a file. The run is then not exact."""
    overfit: bool = False
    """Train on the samples that are scored too. Otherwise they are left out of training."""

    @property
    def holds_out(self) -> bool:
        """Whether the validation split is cut from the training set."""
        return self.holdout is not None or self.folds is not None


class Unlabelled(Section):
    views: Annotated[dict[str, list[Component]], BeforeValidator(_without_nulls)] = {}
    """Lists of transforms by name. With any, each batch has unlabelled images too, as
    `batch["unlabelled"][NAME]`."""
    ratio: Count = 1
    """Unlabelled images for each labelled sample."""
    dataset: Component | None = None
    """A `_target_` and its arguments. null: all training samples of `dataset`, whatever
    `data.labelled` is."""


class Code(Section):
    accept_change: bool = False
    """Resume although your code was edited, as after mending a bug. The run is then not exact."""


class Transforms(Section):
    size: Count | tuple[Count, Count] | None = 32
    """One side, or [height, width]. Given to each transform that takes a `size`, and to a model
    that takes an `image_size`. null leaves it to them."""
    range: Literal["auto"] | tuple[float, float] | None = "auto"
    """The values for black and white in images deeper than 8 bits. `auto` measures them on the
    training split, and `null` takes 0 to 65,535, or 0 to 1 for floats."""
    train: list[Component] = []
    """The training pipeline."""
    eval: list[Component] = []
    """The pipeline for evaluation and `predict`."""

    @field_validator("range")
    @classmethod
    def _rises(cls, value: Any) -> Any:
        if isinstance(value, tuple) and value[0] >= value[1]:
            raise ValueError("Give the lower value first.")
        return value


class Init(Section):
    weights: str | None = None
    """Start from a run folder, a `.safetensors` or `.pth` file, or a URL."""
    key: str | None = None
    """The entry of a file that holds several sets of weights, such as `state_dict_ema`."""
    rename: list[tuple[str, str]] = []
    """Pairs of [prefix in the file, prefix in the model]."""
    fresh: Names = []
    """Modules or name patterns that keep their random initialisation, such as a head."""
    ignore: Names = []
    """Modules or name patterns in the file that the model has no place for, on purpose."""
    checkpoint: str | None = None
    """Another run's checkpoint, whose whole state this run takes. `expframe fork` sets it."""


class ParameterGroup(Section):
    match: Names
    """Modules or name patterns. A parameter belongs to the first group that matches it."""
    exclude: Names = []
    """Modules or name patterns to leave out."""
    dimensions: Natural | None = None
    """Take only the parameters with this many dimensions: 2 for matrices."""
    optimizer: Optimizer | None = None
    """A `_target_` and its arguments, in place of `optimizer`."""
    terms: Names = []
    """The loss terms that train this group, in a turn of its own before the other parameters'."""
    lr_factor: Positive = 1.0
    """Multiplies the optimiser's `lr`."""
    weight_decay: NotNegative | None = None
    """Replaces `optimizer.weight_decay`. It reaches biases and norms only in a group of those."""
    frozen: bool = False
    """Never trained."""
    frozen_epochs: Natural = 0
    """Not trained during this many first epochs."""


class Finetune(Section):
    mode: Literal["none", "probe", "lora", "full"] = "none"
    """Set by the `finetune` group: the pretrained trunk is frozen, gets low-rank adapters, or
    trains more slowly than the rest."""
    trunk: Names = []
    """Modules or name patterns. Empty: the backbone, or all of a classifier but its last layer."""
    rank: Count = 4
    """Of `lora`'s adapters."""
    alpha: Count = 8
    """Divided by the rank, it multiplies what the adapters add."""
    targets: Names = []
    """The trunk's layers that get adapters. Empty: those of its attention, or else all."""
    lr_factor: Positive = 0.05
    """Under `full`, it multiplies the optimiser's `lr` for the trunk's last block."""
    layer_decay: Annotated[Fraction, Field(gt=0)] = 0.8
    """Under `full`, each block's rate is this fraction of the next one's."""


class Train(Section):
    epochs: Natural | None = 10
    """0 only evaluates. With null, `train.max_steps` alone sets the length."""
    max_steps: Count | None = None
    """Ends the run, and the schedule, at this step if the epochs have not ended before."""
    epoch_fraction: Annotated[Probability, Field(gt=0)] = 1.0
    """The fraction of the data that makes an epoch. The next epoch goes on with the rest."""
    batch_size: Count = 128
    """Samples per step, over all ranks."""
    shards: Count | Auto = "auto"
    """Micro-batches per step; a multiple of the model's replicas. It changes the result. auto:
    `ranks` divided by `parallel.tensor.size`."""
    threads: Count | Auto = "auto"
    """CPU threads per rank. It changes the result. auto: the cores divided by the ranks."""
    workers: Natural | Auto = "auto"
    """Loader processes per rank. auto: none on the CPU; on a GPU as many as threads, up to 8."""
    exact: bool | Auto = "auto"
    """Deterministic kernels and an ordered gradient sum. auto: on for the CPU."""
    precision: Literal["fp32", "fp16", "bf16", "auto"] = "fp32"
    """The autocast type. fp16 scales the loss dynamically. auto: bf16 where the hardware has it,
    and else fp32. A run keeps what it began with."""
    channels_last: bool = False
    """Store convolution weights channels-last, which is faster for most networks."""
    compile: bool | Literal["reduce-overhead"] = False
    """Train through `torch.compile`. `reduce-overhead` also replays the model as CUDA graphs. Such
    a run may not be reproducible bit for bit."""
    profile: bool = False
    """Write a `torch.profiler` trace of five early steps."""
    clip_norm: Positive | None = None
    """Clip the global gradient norm to this."""
    larc: Positive | None = None
    """Turns on LARC, which adapts the learning rate per tensor, with this trust coefficient
    (usually 0.02). It works with any optimiser."""
    larc_clip: bool = True
    """LARC only ever lowers a tensor's rate. If false, it multiplies the rate instead."""
    decay_biases_and_norms: bool = False
    """Also decay parameters with fewer than two dimensions."""
    freeze_batch_norm: bool = False
    """Keep BatchNorm's statistics as they are. Its scale and shift still train."""
    ema: ProperFraction | None = None
    """Decay of a moving average of the weights, which is then what is evaluated and saved."""
    monitor: str | None = None
    """The metric for the best checkpoint, early stopping and `schedule=plateau`.
    null: the task's first that the data gives."""
    patience: Count | None = None
    """Stop after this many evaluations in a row without a new best."""


class BadSteps(Section):
    skip: bool = False
    """Skip a step whose loss or gradient is not finite, where the run would otherwise stop."""
    spike_factor: Annotated[float, Field(gt=1)] | None = None
    """Skip a step whose loss is above this many times the running mean."""
    spike_after: Natural = 200
    """No step before this one counts as a spike."""
    limit: Count = 50
    """Stop after this many skipped steps in a row."""


class Eval(Section):
    at_start: bool = True
    """Evaluate before the first step."""
    every_epochs: Count | None = 1
    """Evaluate after every so many epochs. The last step is always evaluated."""
    every_steps: Count | None = None
    """Also evaluate after every so many steps."""
    epochs: list[Count] = []
    """Evaluate after these epochs, counted from 1, instead of `eval.every_epochs`."""
    batch_size: Count | Auto = "auto"
    """Samples per rank in an evaluation batch. auto: as many as in a micro-batch."""
    weights: Literal["auto", "last", "best"] = "auto"
    """Which weights are reported and saved. auto: best with `train.patience`, and for the float
    stage of `quantize`; else last."""


class Checkpoint(Section):
    every_epochs: Count | None = 1
    """Save after every so many epochs."""
    every_steps: Count | None = None
    """Also save after every so many steps."""
    every_minutes: Positive | None = 10.0
    """Also save when the last checkpoint is this old."""
    keep: Annotated[int, Field(strict=True, ge=2)] = 3
    """How many checkpoints stay. Two at least, so that a damaged one has a fallback."""


class Log(Section):
    every_steps: Count = 20
    """Log the losses and the learning rate after every so many steps."""
    model: bool = False
    """Print the model's layers at the start."""
    pictures: Natural = 8
    """Validation samples drawn into TensorBoard at each evaluation."""
    trace: bool = True
    """Keep summaries of a few steps in step-trace.json, for `expframe diff` and the gate."""


class Launch(Section):
    jobs: Count | Auto = "auto"
    """How many ranks a sweep runs at once, over all its jobs. auto: the GPUs, or the cores divided
    by `train.threads`."""
    restarts: Natural = 0
    """How often a failed run starts again from its last checkpoint."""
    timeout: Positive | None = 900.0
    """End the run after this many seconds in which no rank made progress."""
    inline: bool = False
    """Run the rank in the command's own process, for `breakpoint()`, debuggers and profilers.
    Nothing then watches `launch.timeout`. Off Linux, where forking is unsafe, it is always so."""


class TensorParallel(Section):
    size: Count = 1
    """Ranks that share each layer of the model's tensor plan."""
    mode: Literal["1d", "2d", "2.5d", "3d"] = "1d"
    """Only 1d (column-parallel, then row-parallel layers) is implemented."""


class PipelineParallel(Section):
    size: Count = 1
    """The number of pipeline stages. Each has its own ranks."""


class Parallel(Section):
    layout: Literal["ddp", "fsdp"] = "ddp"
    """Set by the `parallel` group. fsdp: the replicas share one copy of the weights, gradients and
    optimiser state."""
    tensor: TensorParallel = Field(default_factory=TensorParallel)
    pipeline: PipelineParallel = Field(default_factory=PipelineParallel)
    activation_checkpointing: bool = False
    """Compute each block's activations again in the backward pass, instead of keeping them."""
    backend: Literal["auto", "gloo", "nccl"] = "auto"
    """The backend of `torch.distributed`. auto: gloo on the CPU, NCCL on CUDA."""
    host: str | None = None
    """The ranks' rendezvous address. null: loopback, or what torchrun or Slurm says."""
    port: Annotated[int, Field(strict=True, gt=0, lt=65536)] | None = None
    """The rendezvous port. null: a free one, or what torchrun or Slurm says."""
    sync_batch_norm: bool = False
    """Pool BatchNorm's statistics over the ranks. CUDA only, and never exact."""
    find_unused_parameters: bool = True
    """Stock DDP's flag, for runs that are not exact. false saves it a walk over the graph in each
    step, and fails if a step leaves a parameter unused."""

    @property
    def ranks_per_replica(self) -> int:
        return self.tensor.size * self.pipeline.size

    @property
    def is_model_sharded(self) -> bool:
        return self.layout == "fsdp" or self.ranks_per_replica > 1


class Cuda(Section):
    devices: list[Natural] | None = None
    """Which of the visible GPUs to use, one per rank."""
    tf32: bool = True
    """Let matrix products and convolutions round to TF32, except where expframe needs 32 bits."""
    benchmark: bool | Auto = "auto"
    """Let cuDNN time its kernels. auto: until the inputs have had more than four sizes, and
    never in an exact run."""
    pin_memory: bool = True
    """Load batches into pinned memory."""


class Benchmark(Section):
    mode: Literal["none", "epoch_accuracy", "full_accuracy", "performance", "trace"] = "none"
    """Set by the `benchmark` group."""
    file: str | None = None
    """The baseline to compare with. Without one, `performance` only measures."""
    seeds: Count = 5
    """How many seeds `expframe baseline` runs, counted up from `seed`."""
    candidates: Count | Auto = "auto"
    """How many seeds the gate runs and judges together, counted up from `seed`. auto: one, and up
    to five while the verdict is in doubt."""
    false_alarms: Annotated[Fraction, Field(gt=0, lt=0.5)] = 0.01
    """How often the whole gate may fail an unchanged recipe."""
    metrics: Names = []
    """The metrics to test. Empty: `train.monitor` and `loss`."""
    identical: bool = False
    """Fail unless the weights are identical to the baseline's for this seed."""
    margin: ProperFraction | None = None
    """Replaces the statistical test: any metric may be worse than the baseline's worst seed by this
    fraction."""
    warmup: Natural = 10
    """Training steps and inference batches that `performance` runs before it starts timing."""
    steps: Count = 100
    """Training steps and inference batches that `performance` times."""
    other_machine: bool = False
    """Judge speed against a baseline that was timed on another machine."""

    @property
    def ends_in_first_stage(self) -> bool:
        return self.mode in ("epoch_accuracy", "performance", "trace")

    @property
    def first_candidates(self) -> int:
        """How many seeds are run before any verdict."""
        return 1 if self.candidates == "auto" else self.candidates


class Quantize(Section):
    mode: Literal["none", "ptq", "qat"] = "none"
    """Set by the `quantize` group: calibration, or quantisation-aware training."""
    scheme: Literal["affine", "pact2"] = "affine"
    """pact2: symmetric, with scales that are powers of two."""
    weight_bits: Bits = 7
    """Bits per weight. Up to seven run at full speed on every x86 processor without saturating."""
    activation_bits: Bits = 8
    """Bits per activation. Fewer than eight are stored in eight, with a clipped range."""
    per_channel: bool | Literal["depthwise", "auto"] = "auto"
    """A weight scale for each output channel. auto: unless the scheme is pact2."""
    ranges: Literal["histogram", "min_max"] = "histogram"
    """histogram: an activation's range leaves out 0.01% at each end."""
    batch_size: Count | None = None
    """The batch size for calibration or QAT. null: `train.batch_size`."""
    calibration_batches: Count = 100
    """How many batches `ptq` calibrates on."""
    bias_correction: bool = True
    """In `ptq`, move each bias until its channel has the float model's mean."""
    calibration_rate: Annotated[Fraction, Field(gt=0)] = 0.05
    """The fraction of the remaining difference by which each batch corrects a bias."""
    epochs: Count | None = None
    """The length of `qat`. null: as long as the float training, and 25 epochs at most."""
    lr: Positive = 5e-5
    """Adam's learning rate in `qat`, with cosine decay."""
    freeze_statistics_at: Fraction = 0.4
    """The fraction of `qat` after which BatchNorm's statistics are frozen."""
    freeze_ranges_at: Fraction = 0.5
    """The fraction of `qat` after which the activations' ranges are frozen."""
    max_drop: NotNegative | None = None
    """Exit with 3 if the ONNX file's `train.monitor` is worse than float by more than this."""


class Script(Section):
    name: str | None = None
    """An experiment in Python, as MODULE/NAME. `expframe script` sets it."""
    options: dict[str, Any] = {}
    """Free-form values for the script to read: `+script.options.NAME=VALUE`."""
    file: str | None = None
    """The script's path. expframe fills it in."""
    sha256: str | None = None
    """The script's checksum. expframe fills it in."""


@dataclass(frozen=True)
class Secret:
    """A value that is never stored: text from the environment, or a URL with credentials."""

    placeholder: str
    digest: str | None = None
    """A hash of the value when it was stored. It shows a change without showing the value."""


@dataclass(frozen=True)
class ConfigMetadata:
    """Where a config's values came from: secrets by dotted key, YAML files and typed keys."""

    secrets: Mapping[str, Secret] = field(default_factory=dict)
    yaml_files: tuple[str, ...] = ()
    typed_keys: frozenset[str] = field(default=frozenset(), compare=False)
    decay_rules: int = DECAY_RULES


class Config(Section):
    seed: Natural | None = 0
    """Seeds all randomness. null draws a seed and records it."""
    ranks: Count = 1
    """Processes on this machine."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """auto: the accelerator that torch finds, except Apple's `mps`, which has never been run."""
    tags: Names = []
    """Kept in result.json and passed to trackers."""
    note: str = ""
    """Free text, kept in result.json and passed to trackers."""
    task: Annotated[dict[str, Any], BeforeValidator(_without_null_target)]
    """The task's `name` and its arguments, and a `_target_` if the class is your own."""
    model: Component
    """A `_target_` and its arguments."""
    dataset: Component
    """A `_target_` and its arguments, such as `root`."""
    sampler: Component
    """A `_target_` and its arguments."""
    loss: Components = {}
    """Terms by name, each a `_target_` with its arguments and a `weight`."""
    metrics: Components = {}
    """More metrics by name, each a `_target_` with its arguments and a `direction`."""
    optimizer: Optimizer
    """A `torch.optim` class and its arguments, such as `lr` and `weight_decay`. With a
    `reference_batch`, `lr` is for a batch of that size and scales with `train.batch_size`. SGD,
    Adam and AdamW use their fused kernels, unless `+optimizer.fused=false`."""
    schedule: Component
    """A `_target_` and its arguments, such as `warmup_epochs`."""
    callbacks: Components = {}
    """Callbacks by name, each a `_target_` and its arguments."""
    parameter_groups: Annotated[dict[str, ParameterGroup], BeforeValidator(_without_nulls)] = {}
    """Parts of the model by name, each with its own rate, decay or optimiser, or frozen."""
    data: Data = Field(default_factory=Data)
    unlabelled: Unlabelled = Field(default_factory=Unlabelled)
    code: Code = Field(default_factory=Code)
    transforms: Transforms = Field(default_factory=Transforms)
    init: Init = Field(default_factory=Init)
    finetune: Finetune = Field(default_factory=Finetune)
    train: Train = Field(default_factory=Train)
    bad_steps: BadSteps = Field(default_factory=BadSteps)
    eval: Eval = Field(default_factory=Eval)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    log: Log = Field(default_factory=Log)
    launch: Launch = Field(default_factory=Launch)
    parallel: Parallel = Field(default_factory=Parallel)
    cuda: Cuda = Field(default_factory=Cuda)
    benchmark: Benchmark = Field(default_factory=Benchmark)
    quantize: Quantize = Field(default_factory=Quantize)
    script: Script = Field(default_factory=Script)
    _metadata: ConfigMetadata = PrivateAttr(default_factory=ConfigMetadata)

    @property
    def metadata(self) -> ConfigMetadata:
        return self._metadata

    def with_metadata(self, **changes: Any) -> Self:
        config = self.model_copy()
        config._metadata = replace(self._metadata, **changes)
        return config

    @property
    def keeps_trace(self) -> bool:
        return self.log.trace and self.benchmark.mode != "performance"

    @property
    def uses_train_split(self) -> bool:
        """Whether any stage takes steps on the training split."""
        return self.train.epochs != 0 or self.quantize.mode != "none"

    @property
    def fine_tunes(self) -> bool:
        return self.finetune.mode != "none" and self.train.epochs != 0

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def datasets(self) -> dict[str, dict[str, Any]]:
        """Every data set's node, by its key."""
        return {
            "dataset": self.dataset,
            **{f"data.mix.{name}": node for name, node in self.data.mix.items()},
            **{f"data.eval.{name}": node for name, node in self.data.eval.items()},
            **({"unlabelled.dataset": self.unlabelled.dataset} if self.unlabelled.dataset else {}),
        }

    def optimizers(self) -> dict[str, dict[str, Any]]:
        """Every optimiser's node, by its key."""
        groups = self.parameter_groups.items()
        own = {
            f"parameter_groups.{name}.optimizer": g.optimizer for name, g in groups if g.optimizer
        }
        return {"optimizer": self.optimizer, **own}
