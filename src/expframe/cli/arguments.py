"""The command line's flags: Hydra's, and those of expframe."""

import argparse
import sys
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.hydra_compat import Hydra, get_args_parser
from expframe.config.local_folder import find_local_folder, local_config_dirs, trusted_config_dirs
from expframe.config.scripts import known_scripts
from expframe.errors import InputError

USAGE = """\
expframe trains, sweeps and regression-checks vision experiments.

  expframe [overrides]                     train and evaluate
  expframe -m a=1,2 b=x,y                  sweep
  expframe resume DIR [overrides]          go on with a run or a sweep
  expframe fork RUN [overrides]            a new run from another's state, or from a checkpoint
  expframe check [overrides]               check the config and read all the data
  expframe eval RUN... [overrides]         score finished runs, in a new folder
  expframe analyze RUN [OTHER_RUN]         a page of a model's errors, or of how two models differ
  expframe runs [DIR]                      a line for each run
  expframe predict RUN INPUT... --out DIR  predictions for your images and videos
  expframe predict model=NAME INPUT...     the same with a published model, and no run
  expframe export RUN [--check]            write RUN/model.onnx or --out FILE, or only check it
  expframe export RUN --hub                write RUN/hub or --out DIR, for transformers
  expframe baseline FILE [overrides]       run several seeds and write a baseline for the gate
  expframe diff A B                        where two runs part, or a baseline and a run
  expframe report DIR... [--out FILE]      compare runs: here, or as .html, .md, .csv or .tex
  expframe script MODULE/NAME [overrides]  call run(settings) of experiments/MODULE/NAME.py
  expframe list                            every choice of every group
  expframe new NAME                        write a small working plugin package

An override picks a group's choice (model=mlp) or sets a key (optimizer.lr=0.1).

  --cfg job           show every key with its value
  --config-dir DIR    look in DIR for configs first, in place of ./conf
  --trust             let a stored run name code that this account has not run
  --overwrite         replace a file that expframe did not write
  --threshold T       predict keeps only what scores at least so much
  --where CONDITION   runs lists only such as status=failed or 'accuracy>0.8'
  --sort KEY          and in this order
  --hydra-help        Hydra's other flags, and shell completion
  --metrics A,B       report writes a paper's table of these, each as [TITLE=]METRIC
  --benchmarks A,B    its columns, each as [TITLE=]NAME
  --row TITLE=RUN     a row of it
  --version

Exit status: 0 done, 1 the run failed, 2 bad config or data, 3 a gate or diff found a change,
128 + a signal.

"""

_TAKE_OUT = ("analyze", "check", "export", "predict", "report")


class Arguments(argparse.Namespace):
    overrides: list[str]  # Hydra's name for all positional arguments, a verb's paths included
    parser: argparse.ArgumentParser
    verb: str | None

    @cached_property
    def composer(self) -> Composer:
        return Composer(
            Catalog(self._config_dirs()), (self.config_name or "config").removesuffix(".yaml")
        )

    @property
    def wants_paper_table(self) -> bool:
        return bool(self.metrics or self.benchmarks or self.row)

    def _config_dirs(self) -> list[Path]:
        if named := [folder for folder in (self.config_path, self.config_dir) if folder]:
            return named
        if self.help or self.hydra_help or self.shell_completion or self.verb in ("list", "new"):
            return [folder] if (folder := find_local_folder()) else []  # only its names are read
        if self.verb in ("analyze", "eval", "export", "fork", "predict", "resume"):
            return trusted_config_dirs(self.overrides, self.trust)
        return local_config_dirs()

    def split_path(self, usage: str) -> tuple[Path, list[str]]:
        """The path that follows the verb, and the arguments after it."""
        path = next(iter(self.overrides), None)
        if path is None or ("=" in path and not Path(path).exists()):
            raise InputError(f"A path must follow the verb: expframe {usage}")
        return Path(path).expanduser().resolve(), self.overrides[1:]

    def print_info(self) -> None:
        """Answers --help, --cfg and the other flags that start no run."""
        catalog, name = self.composer.catalog, self.composer.config_name
        hydra = Hydra("expframe", catalog.loader)
        if self.help:
            groups = (f"  {g}: {', '.join(catalog.choices(g))}" for g in catalog.groups())
            print(USAGE + "Groups:", *groups, sep="\n")
        elif self.hydra_help:
            hydra.hydra_help(name, self.parser, self)
        elif self.shell_completion:
            hydra.shell_completion(name, self.overrides)
        else:
            self.composer.config(self.overrides)  # reports a mistake as a run would
            overrides = self.composer.with_implied_overrides(self.overrides)
            if self.cfg:
                hydra.show_cfg(name, overrides, self.cfg, self.package, self.resolve)
            else:
                hydra.show_info(self.info, name, overrides)


def is_no_override(word: str) -> bool:
    is_deletion = word.startswith("~") and "/" not in word
    return Path(word).exists() or not ("=" in word or is_deletion)


def parse_arguments(verb: str | None, argv: list[str]) -> Arguments:
    if "--version" in argv:  # Hydra's parser would print Hydra's version
        print("expframe", version("expframe"))
        sys.exit(0)
    parser = get_args_parser()
    parser.prog = "expframe"
    parser.add_argument("--out", type=Path, help="Where a verb writes its files")
    parser.add_argument("--overwrite", action="store_true", help="Replace a foreign file")
    parser.add_argument("--check", action="store_true", help="export only checks its file")
    parser.add_argument("--hub", action="store_true", help="export writes for transformers")
    parser.add_argument("--trust", action="store_true", help="Run any code that a run names")
    parser.add_argument("--metrics", help="The metrics of a paper's table")
    parser.add_argument("--benchmarks", help="The benchmarks of a paper's table")
    parser.add_argument("--row", action="append", help="A row of a paper's table")
    parser.add_argument("--threshold", type=float, help="The lowest score that predict keeps")
    parser.add_argument("--where", action="append", help="Which runs to list")
    parser.add_argument("--sort", help="The key by which to list runs")
    args = parser.parse_intermixed_args(argv, Arguments(parser=parser, verb=verb))
    if args.experimental_rerun:
        raise InputError("expframe has no --experimental-rerun. Use: expframe resume DIR")
    if args.out and verb not in _TAKE_OUT:
        raise InputError("This command takes no --out. A run's folder is hydra.run.dir=FOLDER.")
    if args.overwrite and verb not in ("baseline", *_TAKE_OUT):
        raise InputError("This command never overwrites. Drop --overwrite, and name a new folder.")
    if args.wants_paper_table and verb != "report":
        raise InputError("Only report takes --metrics, --benchmarks and --row. Drop them.")
    if args.threshold is not None and verb != "predict":
        raise InputError("Only predict takes --threshold. Drop it.")
    if (args.where or args.sort) and verb != "runs":
        raise InputError("Only runs takes --where and --sort. Drop them.")
    if args.check and verb != "export":
        raise InputError("Only export takes --check. For a config and its data: expframe check")
    if args.hub and (verb != "export" or args.check):
        raise InputError("Only export takes --hub, and not with --check. Drop it.")
    if args.multirun and verb in ("diff", "list", "new", "resume", "runs", *_TAKE_OUT):
        raise InputError(f"`expframe {verb}` makes no sweep. Drop -m.")
    if args.overrides and verb == "list":
        raise InputError(f"`expframe list` takes no arguments. Drop {args.overrides[0]}.")
    if verb == "script":  # `expframe script NAME` is short for `expframe script.name=NAME`
        if args.overrides and "=" not in args.overrides[0]:
            name = QuotedString(args.overrides[0], Quote.single).with_quotes()
            args.overrides[0] = f"script.name={name}"
        elif not args.help:
            raise InputError(
                "Name an experiment: expframe script MODULE/NAME [overrides]. "
                f"Choose from: {', '.join(known_scripts())}."
            )
    return args
