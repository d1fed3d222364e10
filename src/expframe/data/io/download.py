"""Downloads that are checked before they are used, and never left half done."""

import hashlib
import logging
import tarfile
import tempfile
from pathlib import Path

from expframe.errors import InputError, require_unmasked

log = logging.getLogger(__name__)


def download(url: str, destination: Path, checksum: str | None = None) -> None:
    """`checksum` is written `algorithm:hex`, such as `sha256:9f86...`."""
    import pooch  # slow to import, and seldom needed

    if checksum and checksum.partition(":")[0] not in hashlib.algorithms_guaranteed:
        raise InputError(f"Cannot read the checksum {checksum!r}. Write it as sha256:HEX.")
    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.ERROR)  # it would show the URL's credentials
    fetch = pooch.HTTPDownloader(timeout=60, chunk_size=2**20)
    try:
        pooch.retrieve(url, checksum, destination.name, destination.parent, downloader=fetch)
    except OSError as error:
        raise InputError(
            f"Cannot download {url}: {error}. Try again, or fetch it and pass its path."
        ) from None
    except ValueError:
        raise InputError(
            f"{url} does not have the checksum {checksum}, so it was discarded. "
            "Try again, or use another mirror."
        ) from None


def download_archive(url: str, checksum: str, folder: Path) -> None:
    """Download a tar archive, and move its top-level entries into `folder`."""
    require_unmasked("dataset.url", url)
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
