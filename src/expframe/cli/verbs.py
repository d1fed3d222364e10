"""The verbs, with what `--help` and the manual say of each."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Verb:
    function: str  # in commands/, imported when used, so that --help is answered at once
    usage: str
    summary: str
    details: str
    examples: tuple[str, ...]
    flags: Mapping[str, str] = field(default_factory=dict)


_TRUST = {"--trust": "let the run name code that this account has not run"}
_OVERWRITE = {"--overwrite": "replace a file that expframe did not write"}
_SWEEP = {"-m": "sweep: one job for each combination of comma-separated values"}

TRAIN = Verb(
    "train:train",
    "[overrides]",
    "train and evaluate",
    "An override picks a group's choice (model=mlp) or sets a key (optimizer.lr=0.1). The run's "
    "folder is hydra.run.dir, and the same command on the same folder resumes it.",
    (
        "model=timm model.pretrained=true dataset=image_folder dataset.root=photos",
        "-m optimizer.lr=0.05,0.2 seed=0,1,2 hydra.sweep.dir=rates",
    ),
    _SWEEP
    | {
        "--cfg job": "show every key with its value, and start nothing",
        "--config-dir DIR": "look in DIR for configs first, in place of ./conf",
        "--hydra-help": "Hydra's other flags, and shell completion",
        "--version": "expframe's version",
    },
)

VERBS = {
    "check": Verb(
        "check:check",
        "[overrides]",
        "check the config and read all the data",
        "It builds everything that a run would, reads every sample, lists all problems, and draws "
        "some samples with their labels. With only dataset.root, it says which dataset= fits.",
        ("dataset.root=photos", "dataset=image_folder dataset.root=photos --out samples.png"),
        {"--out FILE": "where the picture of samples goes"} | _OVERWRITE,
    ),
    "resume": Verb(
        "train:resume",
        "DIR [overrides]",
        "go on with a run or a sweep",
        "It ends on the weights that an unbroken run would have had. Only keys that leave the "
        "result alone may change, such as ranks and train.workers.",
        ("runs/first", "runs/first ranks=2"),
        _TRUST,
    ),
    "fork": Verb(
        "train:fork",
        "RUN [overrides]",
        "a new run from another's state",
        "The new run begins with the weights, the optimiser and the step of the run's newest "
        "checkpoint, or of the checkpoint that you name in its place.",
        ("runs/first train.epochs=20 hydra.run.dir=runs/longer",),
        _SWEEP | _TRUST,
    ),
    "eval": Verb(
        "train:evaluate",
        "RUN... [overrides]",
        "score finished runs, in a new folder",
        "Overrides may name other data, other metrics, another protocol or a gate. Several runs or "
        "data sets make a sweep. In place of a run it takes a model that does not train.",
        ("runs/first", "runs/first dataset.root=other-photos hydra.run.dir=runs/other"),
        _SWEEP | _TRUST,
    ),
    "analyze": Verb(
        "analyze:analyze",
        "RUN [OTHER_RUN]",
        "a page of a model's errors, or of how two models differ",
        "It scores every validation sample again, prints a summary of the model's "
        "errors, and writes analysis.html, .csv and .json. Two runs get comparison.html.",
        ("runs/first", "runs/first runs/second --out comparison"),
        {"--out DIR": "where the files go, in place of the run's folder"} | _OVERWRITE | _TRUST,
    ),
    "predict": Verb(
        "inference:predict",
        "RUN INPUT... --out DIR",
        "predictions for your images and videos",
        "An input is an image, a folder or a video. It writes predictions.json and a picture for "
        "each. In place of a run it takes model=NAME, for a published model.",
        ("runs/first photos/ --out predictions", "model=hf_classifier photo.jpg --out predictions"),
        {
            "--out DIR": "where the predictions go",
            "--threshold T": "keep only the detections or matches that score so much",
        }
        | _OVERWRITE
        | _TRUST,
    ),
    "export": Verb(
        "inference:export",
        "RUN",
        "write the model as ONNX, or for transformers",
        "It writes RUN/model.onnx once ONNX Runtime has given the model's own outputs with it.",
        ("runs/first", "runs/first --hub --out my-model"),
        {
            "--out PATH": "another file, or with --hub another folder",
            "--check": "only check the file that is there",
            "--hub": "write RUN/hub, which from_pretrained loads",
        }
        | _OVERWRITE
        | _TRUST,
    ),
    "baseline": Verb(
        "baseline:baseline",
        "FILE [overrides]",
        "run several seeds, and write what the gate judges by",
        "It trains benchmark.seeds seeds of the recipe, or takes the finished runs and sweeps that "
        "you name. Later, benchmark=full_accuracy benchmark.file=FILE gates a run against it.",
        ("baseline.json model=mlp", "baseline.json runs/seeds"),
        _OVERWRITE,
    ),
    "diff": Verb(
        "diff:diff",
        "A B",
        "where two runs part, or a baseline and a run",
        "It shows what differs in config, code, packages and data, and the first place in the "
        "training at which a number differs. It exits with 3 if there is one.",
        ("runs/first runs/second", "baseline.json runs/today"),
    ),
    "report": Verb(
        "report:report",
        "DIR...",
        "compare runs, or make a paper's table",
        "Runs that differ only in their seed share a row, with a mean and a standard deviation. "
        "With --metrics, --benchmarks or --row, the report is a table for a paper.",
        ("rates --out rates.html", "runs --metrics Accuracy=accuracy --out table.tex"),
        {
            "--out FILE": "write .html, .md, .csv or .tex",
            "--metrics A,B": "the table's metrics, each as [TITLE=]METRIC",
            "--benchmarks A,B": "its groups of columns, each as [TITLE=]NAME",
            "--row TITLE=RUN": "a row of it; repeat the flag for more",
        }
        | _OVERWRITE,
    ),
    "runs": Verb(
        "runs:list_runs",
        "[DIR...]",
        "a line for each run",
        "It lists the runs under the folders, or under the working folder, with the newest first.",
        ("outputs --where 'accuracy>0.8' --sort accuracy",),
        {
            "--where CONDITION": "only such as status=failed; repeat the flag for more",
            "--sort KEY": "by a metric, the date or any key",
        },
    ),
    "script": Verb(
        "train:train",
        "MODULE/NAME [overrides]",
        "run an experiment that is written in Python",
        "It calls run(settings) of experiments/MODULE/NAME.py, from the working folder or from "
        "the built-in ones.",
        ("classification/distil ranks=2",),
        _SWEEP,
    ),
    "list": Verb(
        "choices:list_choices",
        "[GROUP...]",
        "the choices of each group, with a line on each",
        "It includes those in your conf/ and in plugins. A choice named tuned/... holds the "
        "values that a recipe uses.",
        ("", "model dataset"),
    ),
    "explain": Verb(
        "explain:explain",
        "KEY [overrides]",
        "what a key means, its value, and what set it",
        "The value is the one that these overrides would give. A section, such as optimizer, "
        "stands for all its keys.",
        ("train.shards", "model model=ssd"),
    ),
    "new": Verb(
        "new:new",
        "NAME",
        "write a small working plugin package",
        "The package has a task, its configs and a test. Install it with pip, and change it.",
        ("segments",),
    ),
}

EXIT_STATUSES = """\
Exit status: 0 done, 1 the run failed, 2 bad config or data, 3 a gate or diff found a change,
128 + a signal."""


def command_line(name: str | None, rest: str) -> str:
    return " ".join(filter(None, ["expframe", name, rest]))


def help_of(name: str | None) -> str:
    verb = VERBS[name] if name else TRAIN
    summary = f"{verb.summary[0].upper()}{verb.summary[1:]}. {verb.details}"
    parts = [
        f"usage: {command_line(name, verb.usage)}",
        textwrap.fill(summary, 100, break_on_hyphens=False),
        "\n".join(["For example:", *(f"  {command_line(name, e)}" for e in verb.examples)]),
        "\n".join(f"  {flag:<20}{meaning}" for flag, meaning in verb.flags.items()),
    ]
    if name is None:
        lines = (f"  {command_line(n, v.usage):<41}{v.summary}" for n, v in VERBS.items())
        parts += ["\n".join(["The verbs, each with a --help of its own:", *lines]), EXIT_STATUSES]
    return "\n\n".join(filter(None, parts))
