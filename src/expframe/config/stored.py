"""A config as config.yaml, sweep.json and a baseline hold it: with a version, without secrets."""

from pathlib import Path
from typing import Any

from expframe.config.schema import Config
from expframe.config.secrets import digests, stored_form, with_stored_secrets
from expframe.config.validate import check_config
from expframe.errors import InputError
from expframe.migration import upgrade, with_version

_DIGESTS_KEY = "withheld"


def config_to_stored(config: Config) -> dict[str, Any]:
    content = stored_form(config)
    for section in ("code", "data"):  # consent is for one command, and not for later changes
        content[section]["accept_change"] = False
    if secrets := config.metadata.secrets:
        content[_DIGESTS_KEY] = digests(config, secrets)
    return with_version("config", content)


def config_from_stored(content: Any, source: Path | str, remedy: str) -> Config:
    """The config's secrets have their placeholders as values."""
    plain = upgrade("config", content, source, remedy)
    del plain["format"]
    if not isinstance(stored_digests := plain.pop(_DIGESTS_KEY, {}), dict):
        raise InputError(f"{source}: '{_DIGESTS_KEY}' does not map keys to digests. {remedy}")
    try:
        # The trust check reads `plain()`, so nothing may stay that JSON would lose: keys 1 and "1".
        config = Config.model_validate(check_config(plain).plain())
        return with_stored_secrets(config, stored_digests)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
