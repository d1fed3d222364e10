"""Downloads that are checked before they are used, and never left half done."""

import hashlib
import http.client
import logging
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from expframe.errors import InputError

log = logging.getLogger(__name__)


def download(url: str, destination: Path, checksum: str | None = None) -> None:
    """`checksum` is written `algorithm:hex`, such as `sha256:9f86...`."""
    algorithm, _, expected = (checksum or "sha256:").partition(":")
    if algorithm not in hashlib.algorithms_guaranteed:
        raise InputError(f"Cannot read the checksum {checksum!r}. Write it as sha256:HEX.")
    log.info("Downloading %s", url)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".download") as scratch:
        partial = Path(scratch, "file")
        try:
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
                if getattr(response, "length", None):
                    raise OSError(f"the connection closed {response.length} bytes early")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(
                f"Cannot download {url}: {error}. Try again, or fetch it and pass its path."
            ) from None
        with partial.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if checksum and found != expected.lower():
            raise InputError(
                f"{url} has the checksum {algorithm}:{found}, not {checksum}, so it was discarded. "
                "Try again, or use another mirror."
            )
        partial.replace(destination)


def download_archive(url: str, checksum: str, folder: Path) -> None:
    """Download a tar archive, and move its top-level entries into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download") as scratch:
        archive, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
        download(url, archive, checksum)
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")
        except tarfile.TarError as error:
            raise InputError(f"Cannot unpack {url}: {error}. Use another mirror.") from None
        for entry in unpacked.iterdir():
            if not (folder / entry.name).exists():  # another job may have finished first
                entry.rename(folder / entry.name)
