"""How a config says where weights are."""

CHECKSUM_MARK = "#sha256="
HUB_PREFIX = "transformers:"  # marks a backbone as theirs, where it would be timm's


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))
