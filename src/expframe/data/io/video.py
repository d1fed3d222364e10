"""Reading and writing videos frame by frame, through OpenCV's FFmpeg."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from expframe.data.pixels import LazyImage
from expframe.errors import InputError

_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
_USUAL_RATE = 25
_MIN_SHARE_READ = 0.9  # a file's own count of its frames may be an estimate


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


class VideoReader:
    def __init__(self, path: Path) -> None:
        self._path, self._capture = path, cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"Cannot read the video {path}. Replace it, or convert it to MP4.")
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or _USUAL_RATE

    def __iter__(self) -> Iterator[tuple[float, Image.Image]]:
        """Each frame with its time in seconds. Raises at the end if the file is cut off."""
        stated, count, seconds = self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0, 0.0
        while (frame := self._capture.read()[1]) is not None:
            seconds, count = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, count + 1
            yield seconds, LazyImage.of(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        if not count or max(count, seconds * self.rate + 1) < _MIN_SHARE_READ * stated:
            raise InputError(f"{self._path} ends after {count} of {stated:.0f} frames. Replace it.")


class VideoWriter:
    """MPEG-4, at the size of the first picture."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate, self._writer = path, rate, cv2.VideoWriter()
        self._size = 0, 0

    def add(self, picture: Image.Image) -> None:
        if not self._writer.isOpened():
            self._size = picture.width + picture.width % 2, picture.height + picture.height % 2
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            if not self._writer.open(str(self._path), codec, self._rate, self._size):
                raise InputError(f"OpenCV cannot write {self._path.name}. Check its build.")
        pixels = np.asarray(picture.convert("RGB").crop((0, 0, *self._size)))
        self._writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
