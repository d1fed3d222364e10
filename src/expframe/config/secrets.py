"""Values that must not be stored: text from the environment, and URLs with credentials.

A `Config` in memory has the values themselves. Whatever is written takes its `stored_form`, in
which each has a stand-in: `${oc.env:NAME}`, or a URL without its user and query. A stored config
is read with those stand-ins, and `with_environment` fills in what it can.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.resolvers import oc

from expframe.config.schema import Config, Secret
from expframe.errors import require_unmasked
from expframe.redaction import (
    MASK,
    VARIABLE,
    is_masked,
    map_texts,
    mask_in_messages,
    without_credentials,
    without_user,
)

_VARIABLE_WITH_DEFAULT = re.compile(r"\$\{oc\.env:\s*(\w+)\s*(?:,[^${}]*)?\}")
# These name code or one of the schema's choices, and a stored config cannot be read without them.
_NEVER_SECRET = re.compile(
    r".*\._target_|.*\.task|task\.name|script\.(name|file|sha256)|device"
    r"|(benchmark|eval|cuda|quantize|train)\.(?!file|metrics|monitor).*|parallel\.(?!host).*"
)


@contextmanager
def recording_variables() -> Iterator[dict[str, str]]:
    """Collects the variables that `${oc.env:...}` reads, however their names were spelt."""
    variables: dict[str, str] = {}

    def read_variable(name: str, *default: Any) -> str | None:
        if os.environ.get(name):
            variables[name] = os.environ[name]
        return oc.env(name, *default)

    OmegaConf.register_new_resolver("oc.env", read_variable, replace=True)
    try:
        yield variables
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def with_secrets_marked(
    config: Config,
    unresolved: Mapping[str, Any],
    variables: Mapping[str, str],
    stored: Config | None = None,
) -> Config:
    """`unresolved` is the config as it was written, and `variables` are those that resolving it
    read. Values that were taken over from a `stored` config stay secret."""
    inherited = stored.sources.secrets if stored else {}
    stored_values = _texts(stored.plain()) if stored else {}
    names = (name for secret in inherited.values() for name in VARIABLE.findall(secret.stand_in))
    variables = {name: os.environ[name] for name in names if os.environ.get(name)} | {**variables}
    plain, secrets = config.plain(), {}
    references = _texts(with_references(plain, unresolved, variables))
    for key, value in _texts(plain).items():
        if key in inherited and value == stored_values[key]:
            secrets[key] = inherited[key]
        elif not _NEVER_SECRET.fullmatch(key):
            stand_in = without_credentials(references[key])
            if stand_in != value or without_user(value) != value or f"?{MASK}" in value:
                secrets[key] = Secret(stand_in)
    return config.with_sources(secrets=secrets)


def with_references(
    resolved: Mapping[str, Any], unresolved: Mapping[str, Any], variables: Mapping[str, str]
) -> Any:
    """The resolved values, with `${oc.env:NAME}` wherever a variable's text went into one."""
    written = _texts(unresolved)
    return map_texts(
        resolved, lambda key, text: _referring(text, _written(key, written), variables)
    )


def stored_form(config: Config) -> dict[str, Any]:
    secrets = config.sources.secrets
    plain: dict[str, Any] = map_texts(
        config.plain(), lambda key, text: secrets[key].stand_in if key in secrets else text
    )
    return plain


def with_stored_secrets(config: Config, stored_digests: Mapping[str, str]) -> Config:
    """For a config that was just read. Only the keys that it lists hold references: a `${` in any
    other is text."""
    config, texts = mask_secrets(with_secrets_marked(config, {}, {})), _texts(config.plain())
    listed = {key: Secret(texts[key], d) for key, d in stored_digests.items() if key in texts}
    return config.with_sources(secrets={**config.sources.secrets, **listed})


def without_secrets(config: Config) -> Config:
    """The config as it would be read back from a file."""
    bare = Config.model_validate(stored_form(config)).with_sources(files=config.sources.files)
    return with_stored_secrets(bare, digests(config, config.sources.secrets))


def secret_values(config: Config) -> dict[str, str]:
    """By key, those secrets whose value is known."""
    secrets = config.sources.secrets
    texts = _texts(config.plain()) if secrets else {}
    return {key: texts[key] for key, secret in secrets.items() if texts[key] != secret.stand_in}


def with_secret_values(config: Config, values: Mapping[str, str]) -> Config:
    plain = map_texts(config.plain(), lambda key, text: values.get(key, text))
    return Config.model_validate(plain).with_sources(**vars(config.sources))


def with_environment(config: Config) -> Config:
    """Fills in each stand-in whose variables are all set."""
    known, values = secret_values(config), {}
    for key, secret in config.sources.secrets.items():
        value = VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], secret.stand_in)
        if key not in known and not is_masked(value):
            values[key] = value
    return with_secret_values(config, values)


def require_secrets(config: Config, sections: Collection[str] | None = None) -> None:
    """Asks for each value that is needed and was not stored; by default, for a whole run.
    A file that may not have to be fetched again is asked for when it is."""
    unneeded = ["note", "tags", "init.weights"]
    for key, node in config.datasets().items():
        if "download" in node and (not node["download"] or Path(str(node.get("root"))).exists()):
            unneeded.append(f"{key}.url")
    known = secret_values(config)
    for key, secret in config.sources.secrets.items():
        section = key.partition(".")[0]
        is_unneeded = key in unneeded or section in unneeded
        if key not in known and not is_unneeded and (sections is None or section in sections):
            require_unmasked(key, secret.stand_in)


def digests(config: Config, keys: Collection[str]) -> dict[str, str]:
    """What stands for these keys' values in a comparison."""
    texts, secrets, known = _texts(config.plain()), config.sources.secrets, secret_values(config)
    stored = {key: secret.digest for key, secret in secrets.items() if key not in known}
    return {key: stored.get(key) or _digest(texts[key]) for key in keys if key in texts}


def mask_secrets(config: Config) -> Config:
    """From now on, no message of this process shows them."""
    for key, value in secret_values(config).items():
        stand_in = config.sources.secrets[key].stand_in
        mask_in_messages(value, stand_in)
        # A path's variables, such as HOME or USER, are part of many paths that are no secret.
        if not value.startswith("/"):
            for name in VARIABLE.findall(stand_in):
                mask_in_messages(os.environ.get(name, ""), f"${{oc.env:{name}}}")
    return config


@cache
def _digest(value: str) -> str:
    """Slow, against guessing. Who fetches a URL does not change what is fetched."""
    content = without_user(value).encode(errors="surrogateescape")
    return hashlib.scrypt(content, salt=b"expframe", n=2**14, r=8, p=1, dklen=8).hex()


def _referring(value: str, written: str, variables: Mapping[str, str]) -> str:
    if "${" not in written or not variables:
        return value
    references = _VARIABLE_WITH_DEFAULT.sub(r"${oc.env:\1}", written)
    if VARIABLE.sub(lambda match: variables.get(match[1], match[0]), references) == value:
        return references
    names = {text: name for name, text in variables.items()}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    references = re.sub(pattern, lambda match: f"${{oc.env:{names[match[0]]}}}", value)
    if references == value and value and any(value in text for text in names):
        return MASK  # a piece of a variable, as oc.decode gives
    return references


def _written(key: str, written: Mapping[str, str]) -> str:
    """What was written for the key, or for a section above it that is one interpolation."""
    while key and key not in written:
        key = key.rpartition(".")[0]
    return written.get(key, "")


def _texts(plain: Mapping[str, Any]) -> dict[str, str]:
    texts: dict[str, str] = {}
    map_texts(plain, texts.setdefault)
    return texts
