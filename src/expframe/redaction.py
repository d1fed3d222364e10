"""Keeping credentials, and this machine's paths, out of text that is stored or shown."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

MASK = "***"
VARIABLE = re.compile(r"\$\{oc\.env:(\w+)\}")

# The first alternative is for a password that holds a slash, which people seldom escape.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]*)@")
_QUERY = re.compile(r"""(://[^\s?#'"]*\?)([^\s#'"]+)""")
_ABSOLUTE_PATH = re.compile(
    r"""(?:(?<![^\s'"=(\[,])|(?<=:///)|(?<=file://))(?:/[^\s/'",)\]]+){2,}"""
)
_SHORTEST_SECRET = 6  # masking a shorter text, such as "1", would garble every message

_masks: dict[str, str] = {}


def without_user(text: str) -> str:
    return _USER.sub(f"{MASK}@", text)


def without_credentials(text: str) -> str:
    """Masks the user and the query of each URL, unless they only refer to variables."""

    def mask_user(match: re.Match[str]) -> str:
        password = match[0].removesuffix("@").split(":", 1)[-1]
        return match[0] if VARIABLE.fullmatch(password) else f"{MASK}@"

    def mask_query(match: re.Match[str]) -> str:
        values = (field.split("=", 1)[-1] for field in match[2].split("&"))
        return match[0] if all(map(VARIABLE.fullmatch, values)) else match[1] + MASK

    return _QUERY.sub(mask_query, _USER.sub(mask_user, text))


def is_masked(text: str) -> bool:
    """Whether the text is the placeholder of a secret that was not stored."""
    return text == MASK or f"://{MASK}@" in text or f"?{MASK}" in text or "${oc.env:" in text


def mask_in_messages(secret: str, replacement: str) -> None:
    """Makes `redact` hide a secret from now on, and its parts: an error may quote half a URL."""
    users = [user.removesuffix("@") for user in _USER.findall(secret)]
    passwords = [user.split(":", 1)[-1] for user in users]
    queries = [query for _, query in _QUERY.findall(secret)]
    masks = dict.fromkeys([*users, *passwords, *queries], MASK) | {secret: replacement}
    _masks.update({old: new for old, new in masks.items() if len(old) >= _SHORTEST_SECRET})


def redact(message: str) -> str:
    if _masks:
        secrets = "|".join(map(re.escape, sorted(_masks, key=len, reverse=True)))
        message = re.sub(secrets, lambda match: _masks[match[0]], message)
    return without_credentials(message)


def without_paths(value: Any) -> Any:
    """Cuts each absolute path in a value down to its last name, for files that are shared."""

    def shorten(_: str, text: str) -> str:
        if text.startswith("/") and ": " not in text:  # a path alone, which may hold spaces
            return PurePosixPath(text).name
        return _ABSOLUTE_PATH.sub(lambda match: PurePosixPath(match[0]).name, text)

    return map_texts(value, shorten)


def map_texts(value: Any, function: Callable[[str, str], str], key: str = "") -> Any:
    """A copy of nested dicts and lists, with `function(dotted key, text)` in place of each text."""
    prefix = f"{key}." if key else ""
    if isinstance(value, dict):
        return {name: map_texts(item, function, f"{prefix}{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, function, f"{prefix}{n}") for n, item in enumerate(value)]
    return function(key, value) if isinstance(value, str) else value
