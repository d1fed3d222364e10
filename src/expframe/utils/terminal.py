"""Users' text in what is printed: it cannot steer the terminal, and a command can be pasted."""

import os
import re
import shlex

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A file's name could otherwise move the cursor, or set the terminal's title."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def command(*words: object) -> str:
    return " ".join(["expframe", *map(shell_word, words)])


def shell_word(word: object) -> str:
    if (text := str(word)).isprintable():
        return shlex.quote(text)
    plain = set(range(32, 127)) - set(b"\\'")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(text)) + "'"


def override(key: str, value: object) -> str:
    """`key=value`, quoted for Hydra and then for a shell."""
    if not re.fullmatch(r"[\w/.+-]*", text := str(value), re.ASCII):
        # Hydra takes backslashes for escapes only before a quote or an interpolation.
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        text = '"' + re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + (m[2] and '\\"'), text) + '"'
    return shell_word(f"{key}={text}")
