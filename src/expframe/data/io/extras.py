"""OpenEXR and HEIC files, through the libraries of the extra `formats`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.member import File
from expframe.errors import InputError, require_extra
from expframe.utils.limits import require_pixels


def heif_format(path: File, start: bytes) -> list[str]:
    """Pillow's formats to try, if the file's first bytes may be HEIC's. Many are named .jpg."""
    if start[4:8] != b"ftyp" or start[8:11] == b"avi" or path.suffix.lower() == ".avif":
        return []
    require_extra("formats", "Reading HEIC files")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ["HEIF", "AVIF"]


def exr_size(path: File) -> tuple[int, int]:
    (left, top), (right, bottom) = _open_exr(path, header_only=True).header()["dataWindow"]
    width, height = int(right) - int(left) + 1, int(bottom) - int(top) + 1
    require_pixels(path, width, height)
    return width, height


def read_exr(path: File, is_depth: bool = False) -> NDArray[Any]:
    """Its Z channel if depth is wanted, or else its one channel or its RGB."""
    exr_size(path)
    channels = _open_exr(path, separate_channels=True).channels()
    planes = {name: channel.pixels for name, channel in channels.items() if name != "A"}
    depths = [name for name in planes if is_depth and name.split(".")[-1].lower() in ("z", "depth")]
    if len(names := depths or list(planes)) == 1:
        return np.asarray(planes[names[0]])
    if not depths and planes.keys() >= {*"RGB"}:
        return np.dstack([planes[name] for name in "RGB"])
    raise InputError(f"{path} has the channels {', '.join(planes)}. Save one, or R, G and B.")


def _open_exr(path: File, **options: bool) -> Any:
    require_extra("formats", "Reading OpenEXR files")
    import OpenEXR  # type: ignore[import-not-found]

    try:
        source = str(path) if isinstance(path, Path) else path.open("rb")
        (file := OpenEXR.File(source, **options)).header()  # a cut file fails only here
    except (RuntimeError, ValueError):
        raise InputError(f"{path} is cut off, or is no OpenEXR file. Replace it.") from None
    return file
