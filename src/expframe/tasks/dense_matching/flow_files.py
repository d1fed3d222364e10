"""Flow on disk: Middlebury's `.flo`, KITTI's 16-bit PNG, and FlyingThings3D's `.pfm`."""

import re
import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.datasets.utils import _read_pfm as _read_planes

from expframe import InputError
from expframe.data.io.arrays import array_size, read_array
from expframe.utils.files import write_atomically

_HEADER = struct.Struct("<4sii")
_TAG = b"PIEH"
_UNKNOWN_ABOVE = 1e9


def read_flow(path: Path) -> tuple[Tensor, Tensor]:
    """The flow (2, H, W), with 0 where it is unknown, and the mask of known pixels (H, W)."""
    values = {".flo": _read_flo, ".pfm": _read_pfm}.get(path.suffix.lower(), read_array)(path)
    if values.dtype == np.uint16 and values.shape[2:] == (3,):
        known = values[..., 2:] > 0
        values = np.where(known, (values[..., :2].astype(np.float32) - 2**15) / 64, np.nan)
    elif values.dtype.kind != "f" or values.shape[2:] != (2,):
        raise InputError(
            f"{path} holds {values.dtype} {values.shape}, which is no flow; a picture of one? "
            "Use .flo, KITTI's 16-bit PNG, or floats (H, W, 2) in .npy."
        )
    flow = torch.from_numpy(values.astype(np.float32)).permute(2, 0, 1)
    valid = (flow.abs() <= _UNKNOWN_ABOVE).all(dim=0)
    return flow.where(valid, 0), valid


def flow_size(path: Path) -> tuple[int, int]:
    """(width, height), as the file's header has them."""
    if path.suffix.lower() == ".pfm":
        with path.open("rb") as file:
            sides = re.match(rb"P[Ff]\s(\d+)\s(\d+)", file.read(32))
        return (int(sides[1]), int(sides[2])) if sides else (0, 0)
    if path.suffix.lower() != ".flo":
        return array_size(path)
    with path.open("rb") as file:
        _, width, height = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    return width, height


def _read_flo(path: Path) -> np.ndarray:
    """Not cv2.readOpticalFlow, which accepts trailing bytes and crashes on a negative width."""
    content = path.read_bytes()
    tag, width, height = _HEADER.unpack_from(content.ljust(_HEADER.size))
    if tag != _TAG or min(width, height) < 1 or len(content) != _HEADER.size + 8 * width * height:
        raise InputError(f"{path} is cut off, or is not a .flo file. Replace it.")
    return np.frombuffer(content, "<f4", offset=_HEADER.size).reshape(height, width, 2)


def _read_pfm(path: Path) -> np.ndarray:
    """Its third channel is empty."""
    try:
        return np.asarray(_read_planes(path).transpose(1, 2, 0))
    except Exception:  # it raises that very class
        raise InputError(f"{path} is cut off, or is not a .pfm file. Replace it.") from None


def write_flo(path: Path, flow: Tensor) -> None:
    (_, height, width), content = flow.shape, bytearray(_HEADER.size + 4 * flow.numel())
    _HEADER.pack_into(content, 0, _TAG, width, height)
    np.ndarray((height, width, 2), "<f4", content, _HEADER.size)[:] = flow.permute(1, 2, 0).numpy()
    write_atomically(path, memoryview(content))
