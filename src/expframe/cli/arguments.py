"""The command line's flags: Hydra's, and those of expframe."""

import argparse
import sys
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from expframe.cli.verbs import help_of
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.hydra_compat import Hydra, get_args_parser
from expframe.config.local_folder import find_local_folder, local_config_dirs, trusted_config_dirs
from expframe.config.scripts import known_scripts
from expframe.errors import InputError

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
        if self.hydra_help or self.shell_completion or self.verb in ("list", "new"):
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
        if self.help:
            print(help_of(self.verb))
            return
        hydra, name = Hydra("expframe", self.composer.catalog.loader), self.composer.config_name
        if self.hydra_help:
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
    if args.multirun and verb in ("diff", "explain", "list", "new", "resume", "runs", *_TAKE_OUT):
        raise InputError(f"`expframe {verb}` makes no sweep. Drop -m.")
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
