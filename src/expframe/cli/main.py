"""The entry point: picks the verb, and turns errors into messages and exit statuses."""

import io
import os
import signal
import sys
from pkgutil import resolve_name

from expframe.cli.arguments import parse_arguments
from expframe.cli.verbs import TRAIN, VERBS
from expframe.errors import InputError, Interrupted, suggest
from expframe.launch.failures import explain_error
from expframe.runs.console import log, log_to_terminal
from expframe.utils.garbage import own_the_process


def main() -> None:
    own_the_process()
    log_to_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _exit_status_of(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    if status:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # one more Ctrl-C would print a traceback
        sys.exit(status)


def _exit_status_of(argv: list[str]) -> int:
    try:
        _dispatch(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `expframe list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Interrupted as error:
        log.info("The run was %s. %s", error, " ".join(getattr(error, "__notes__", [])))
        return error.exit_status
    except Exception as error:
        explained = explain_error(error, "expframe")
        log.error("%s", explained)
        return explained.exit_status
    return 0


def _dispatch(argv: list[str]) -> None:
    verb = None
    if argv and not argv[0].startswith(("-", "~")) and "=" not in argv[0]:
        verb, *argv = argv
        if verb not in VERBS:
            hint = suggest(verb, VERBS)
            raise InputError(f"'{verb}' is no verb, and an override needs a '='. {hint}")
    args = parse_arguments(verb, argv)
    if verb is None and (misplaced := VERBS.keys() & args.overrides):
        raise InputError(f"The verb comes first: expframe {misplaced.pop()} ...")
    if args.help or args.hydra_help or args.cfg or args.info or args.shell_completion:
        args.print_info()
        return
    resolve_name(f"expframe.cli.commands.{(VERBS[verb] if verb else TRAIN).function}")(args)
