"""Picking the verb, and turning errors into messages and exit statuses."""

import io
import os
import signal
import sys
from pkgutil import resolve_name

from expframe.cli.arguments import parse_arguments
from expframe.errors import ExpframeError, InputError, Interrupted, suggest
from expframe.launch.failures import as_failure
from expframe.runs.console import log, log_to_terminal

# Imported when used, so that a question or a typo is answered at once.
VERBS = {
    "resume": "resuming:resume",
    "check": "checking:check",
    "eval": "inference:evaluate",
    "predict": "inference:predict",
    "export": "inference:export",
    "baseline": "baselines:baseline",
    "report": "reporting:report",
    "script": "starting:train",
    "list": "choices:list_choices",
    "new": "new:new",
}
_WRITING_FILES = ("baseline", "check", "export", "predict", "report")


def run_command(words: list[str]) -> int:
    """Returns the exit status."""
    log_to_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(words)
        sys.stdout.flush()
        status = 0
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:  # as with `expframe list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except Exception as error:
        status = _report(as_failure(error, "expframe"))
    return status


def _dispatch(words: list[str]) -> None:
    is_verb = bool(words) and not words[0].startswith(("-", "~")) and "=" not in words[0]
    if is_verb and words[0] not in VERBS:
        raise InputError(
            f"'{words[0]}' is no verb, and an override needs a '='. {suggest(words[0], VERBS)}"
        )
    arguments = parse_arguments(words[is_verb:])
    if arguments.flags.out and words[0] not in ("predict", "report", "check", "export"):
        raise InputError("This command takes no --out. A run's folder is hydra.run.dir=FOLDER.")
    if arguments.flags.overwrite and words[0] not in _WRITING_FILES:
        raise InputError("This command never overwrites. Drop --overwrite, and name a new folder.")
    if arguments.flags.check and words[0] != "export":
        raise InputError("Only export takes --check. For a config and its data: expframe check")
    if not is_verb and (late := VERBS.keys() & arguments.words):
        raise InputError(f"The verb comes first: expframe {late.pop()} ...")
    if is_verb and words[0] == "script":
        arguments.name_script()
    if arguments.answer_question():
        return
    if not is_verb:
        arguments.composer.asks_for_sweep(arguments.words)  # meets a typo before more is imported
    resolve_name(f"expframe.cli.{VERBS[words[0]] if is_verb else 'starting:train'}")(arguments)


def _report(error: ExpframeError) -> int:
    if isinstance(error, Interrupted):
        log.info("The run was %s. %s", error, " ".join(getattr(error, "__notes__", [])))
    else:
        log.error("%s", error)
    return error.exit_status
