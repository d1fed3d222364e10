"""How a config says where weights and data are."""

import re

CHECKSUM_MARK = "#sha256="
HUB_PREFIX = "transformers:"  # marks a backbone as theirs, where it would be timm's


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def is_remote(root: object) -> bool:
    """Any URL, such as `s3://bucket/folder`. fsspec's chains with `::` are not taken."""
    return re.match(r"[a-z][a-z0-9+]+://(?!.*::\w)", str(root)) is not None
