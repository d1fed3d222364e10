"""Hydra's flags, and the questions that they ask without starting a run."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.types import Quote, QuotedString

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.scripts import known_scripts
from expframe.config.trust import CodeReferences, require_trusted
from expframe.errors import InputError

USAGE = """\
expframe trains, sweeps and regression-checks vision experiments.

  expframe [overrides]                     train and evaluate
  expframe -m a=1,2 b=x,y                  sweep
  expframe resume DIR [overrides]          go on with a run or a sweep
  expframe check [overrides]               check the config and read all the data
  expframe eval RUN [overrides]            score a finished run, in a new folder
  expframe predict RUN INPUT... --out DIR  predictions for your files, as data and pictures
  expframe export RUN [--check]            write RUN/model.onnx or --out FILE, or only check it
  expframe baseline FILE [overrides]       run several seeds and write a baseline for the gate
  expframe report DIR... [--out FILE]      compare runs: here, or as .html, .md, .csv or .tex
  expframe script MODULE/NAME [overrides]  call run(settings) of experiments/MODULE/NAME.py
  expframe list                            every choice of every group
  expframe new NAME                        write a small working plugin package

An override picks a group's choice (model=mlp) or sets a key (optimizer.lr=0.1).

  --cfg job           show every key with its value
  --config-dir DIR    look in DIR for configs first
  --trust             let a stored run name code that this account has not run
  --overwrite         replace a file that expframe did not write
  --hydra-help        Hydra's other flags, and shell completion
  --version

Exit status: 0 done, 1 the run failed, 2 bad config or data, 3 the gate failed, 128 + a signal.

"""


@dataclass
class Arguments:
    flags: argparse.Namespace
    parser: argparse.ArgumentParser

    @property
    def words(self) -> list[str]:
        """The verb's operands and the overrides."""
        return list(self.flags.overrides)

    @cached_property
    def composer(self) -> Composer:
        folders = [folder for folder in (self.flags.config_path, self.flags.config_dir) if folder]
        name = (self.flags.config_name or "config").removesuffix(".yaml")
        return Composer(Catalog(folders), name)

    def operand(self, usage: str) -> tuple[Path, list[str]]:
        """A verb's first word, and the words after it."""
        if not self.words or ("=" in self.words[0] and not Path(self.words[0]).exists()):
            raise InputError(f"A path must follow the verb: expframe {usage}")
        return Path(self.words[0]).expanduser().resolve(), self.words[1:]

    def require_trusted(self, references: CodeReferences, folder: Path) -> None:
        require_trusted(references, folder, self.flags.trust)

    def name_script(self) -> None:
        """`expframe script NAME` is short for `expframe script.name=NAME`."""
        if self.words and "=" not in self.words[0]:
            self.flags.overrides[0] = (
                f"script.name={QuotedString(self.words[0], Quote.single).with_quotes()}"
            )
        elif not self.flags.help:
            raise InputError(
                "Name an experiment: expframe script MODULE/NAME [overrides]. "
                f"Choose from: {', '.join(known_scripts())}."
            )

    def answer_question(self) -> bool:
        """Whether a flag such as --cfg was given, and has been answered."""
        flags = self.flags
        if not any([flags.help, flags.hydra_help, flags.cfg, flags.info, flags.shell_completion]):
            return False
        catalog, name = self.composer.catalog, self.composer.config_name
        hydra = Hydra("expframe", catalog.loader)
        if flags.help:
            groups = (f"  {g}: {', '.join(catalog.choices(g))}" for g in catalog.groups())
            print(USAGE + "Groups:", *groups, sep="\n")
        elif flags.hydra_help:
            hydra.hydra_help(name, self.parser, flags)
        elif flags.shell_completion:
            hydra.shell_completion(name, self.words)
        else:
            self.composer.config(self.words)  # a mistake is told here as it would be in a run
            overrides = self.composer.with_implied_overrides(self.words)
            if flags.cfg == "job" and not (flags.package or flags.resolve):
                print(self.composer.as_yaml(self.words), end="")
            elif flags.cfg:
                hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
            else:
                hydra.show_info(flags.info, name, overrides)
        return True


def parse_arguments(words: Sequence[str]) -> Arguments:
    if "--version" in words:  # Hydra's parser would answer with Hydra's
        print("expframe", version("expframe"))
        sys.exit(0)
    parser = get_args_parser()
    parser.prog = "expframe"
    parser.add_argument("--out", type=Path, help="Where predict, report, export or check writes")
    parser.add_argument("--overwrite", action="store_true", help="Replace a foreign file")
    parser.add_argument("--check", action="store_true", help="export only checks its file")
    parser.add_argument("--trust", action="store_true", help="Run any code that a run names")
    flags = parser.parse_intermixed_args(words)
    if flags.experimental_rerun:
        raise InputError("expframe has no --experimental-rerun. Use: expframe resume DIR")
    return Arguments(flags, parser)
