"""Values that must not be stored: text from the environment, and URLs with credentials.

A `Config` in memory has the values themselves. Whatever is written takes its `stored_form`, in
which each has a placeholder: `${oc.env:NAME}`, or a URL without its user and query. A stored
config is read with the placeholders, and `with_environment` fills in what it can.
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

from expframe import redaction
from expframe.config.schema import Config, Secret
from expframe.errors import require_unmasked
from expframe.redaction import MASK, VARIABLE, map_texts, without_user
from expframe.utils.nested import walk

_VARIABLE_WITH_DEFAULT = re.compile(r"\$\{oc\.env:\s*(\w+)\s*(?:,[^${}]*)?\}")
# These name code or one of the schema's choices, and a stored config cannot be read without them.
_NEVER_SECRET = re.compile(
    r".*\._target_|.*\.task|task\.name|script\.(name|file|sha256)|device"
    r"|(benchmark|eval|cuda|quantize|train)\.(?!file|metrics|monitor).*|parallel\.(?!host).*"
)


@contextmanager
def recording_env_vars() -> Iterator[dict[str, str]]:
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
    """Records which values are secret. `unresolved` is the config before interpolation, and
    `variables` are those that it read. Secrets taken over from a `stored` config stay secret."""
    inherited = stored.metadata.secrets if stored else {}
    stored_values = _strings_by_key(stored.plain()) if stored else {}
    names = (name for secret in inherited.values() for name in VARIABLE.findall(secret.placeholder))
    variables = {name: os.environ[name] for name in names if os.environ.get(name)} | {**variables}
    plain, secrets = config.plain(), {}
    references = _strings_by_key(with_references(plain, unresolved, variables))
    for key, value in _strings_by_key(plain).items():
        if key in inherited and value == stored_values[key]:
            secrets[key] = inherited[key]
        elif not _NEVER_SECRET.fullmatch(key):
            placeholder = redaction.without_credentials(references[key])
            if placeholder != value or without_user(value) != value or f"?{MASK}" in value:
                secrets[key] = Secret(placeholder)
    return config.with_metadata(secrets=secrets)


def with_references(
    resolved: Mapping[str, Any], unresolved: Mapping[str, Any], variables: Mapping[str, str]
) -> Any:
    """The resolved values, with `${oc.env:NAME}` wherever a variable's text went into one."""
    sources = _strings_by_key(unresolved)

    def replace(key: str, value: str) -> str:
        while key and key not in sources:  # a whole section may be one interpolation
            key = key.rpartition(".")[0]
        return _replace_with_references(value, sources.get(key, ""), variables)

    return map_texts(resolved, replace)


def stored_form(config: Config) -> dict[str, Any]:
    placeholders = {key: secret.placeholder for key, secret in config.metadata.secrets.items()}
    return _plain_with(config, placeholders)


def with_stored_secrets(config: Config, stored_digests: Mapping[str, str]) -> Config:
    """Marks the secrets of a config that was just read. Only keys with a stored digest hold
    references: a `${` in any other is text."""
    hide_secrets_in_logs(config := with_secrets_marked(config, {}, {}))
    texts = _strings_by_key(config.plain())
    listed = {key: Secret(texts[key], d) for key, d in stored_digests.items() if key in texts}
    return config.with_metadata(secrets={**config.metadata.secrets, **listed})


def without_secrets(config: Config) -> Config:
    """The config as it would be read back from a file."""
    yaml_files = config.metadata.yaml_files
    bare = Config.model_validate(stored_form(config)).with_metadata(yaml_files=yaml_files)
    return with_stored_secrets(bare, digests(config, config.metadata.secrets))


def secret_values(config: Config) -> dict[str, str]:
    """The secrets whose real value is known, by key."""
    secrets, texts = config.metadata.secrets, _strings_by_key(config.plain())
    return {key: texts[key] for key, secret in secrets.items() if texts[key] != secret.placeholder}


def with_secret_values(config: Config, values: Mapping[str, str]) -> Config:
    return Config.model_validate(_plain_with(config, values)).with_metadata(**vars(config.metadata))


def with_environment(config: Config) -> Config:
    """Fills in each placeholder whose variables are all set."""
    known, values = secret_values(config), {}
    for key, secret in config.metadata.secrets.items():
        value = VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], secret.placeholder)
        if key not in known and not redaction.is_masked(value):
            values[key] = value
    return with_secret_values(config, values)


def require_secrets_given(config: Config, sections: Collection[str] | None = None) -> None:
    """Raises if a secret in `sections` (by default, all) has only its placeholder. A URL whose
    download may be on disk already is checked only when it is fetched."""
    unneeded = ["note", "tags", "init.weights"]
    for key, node in config.datasets().items():
        if "download" in node and (not node["download"] or Path(str(node.get("root"))).exists()):
            unneeded.append(f"{key}.url")
    known = secret_values(config)
    for key, secret in config.metadata.secrets.items():
        section = key.partition(".")[0]
        is_unneeded = key in unneeded or section in unneeded
        if key not in known and not is_unneeded and (sections is None or section in sections):
            require_unmasked(key, secret.placeholder)


def digests(config: Config, keys: Collection[str]) -> dict[str, str]:
    """A hash of each key's value, by which secrets are compared without being shown."""
    texts, known = _strings_by_key(config.plain()), secret_values(config)
    stored = {key: s.digest for key, s in config.metadata.secrets.items() if key not in known}
    return {key: stored.get(key) or _digest(texts[key]) for key in keys if key in texts}


def hide_secrets_in_logs(config: Config) -> None:
    """Hides the config's secrets in all later messages of this process."""
    for key, value in secret_values(config).items():
        placeholder = config.metadata.secrets[key].placeholder
        redaction.mask_in_messages(value, placeholder)
        # A path's variables, such as HOME or USER, are part of many paths that are no secret.
        if not value.startswith("/"):
            for name in VARIABLE.findall(placeholder):
                redaction.mask_in_messages(os.environ.get(name, ""), f"${{oc.env:{name}}}")


@cache
def _digest(value: str) -> str:
    """scrypt is slow, which hinders guessing. A URL's user does not change what is fetched."""
    content = without_user(value).encode(errors="surrogateescape")
    return hashlib.scrypt(content, salt=b"expframe", n=2**14, r=8, p=1, dklen=8).hex()


def _replace_with_references(value: str, source: str, variables: Mapping[str, str]) -> str:
    if "${" not in source or not variables:
        return value
    references = _VARIABLE_WITH_DEFAULT.sub(r"${oc.env:\1}", source)
    if VARIABLE.sub(lambda match: variables.get(match[1], match[0]), references) == value:
        return references
    names = {text: name for name, text in variables.items()}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    references = re.sub(pattern, lambda match: f"${{oc.env:{names[match[0]]}}}", value)
    if references == value and value and any(value in text for text in names):
        return MASK  # a piece of a variable, as oc.decode gives
    return references


def _plain_with(config: Config, values: Mapping[str, str]) -> dict[str, Any]:
    return dict(map_texts(config.plain(), values.get))


def _strings_by_key(plain: Mapping[str, Any]) -> dict[str, str]:
    return {key: value for key, value in walk(plain) if isinstance(value, str)}
