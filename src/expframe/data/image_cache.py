"""Decoded images in memory that a rank shares with its loader workers.

It fills up to its budget and then stays as it is. When every epoch reads every image in a new
order, evicting one for another would gain nothing.
"""

import hashlib
import mmap
import multiprocessing

import numpy as np
from PIL import Image

_BYTES_A_SLOT = 2048  # of the budget, so that the table stays half empty with small images too
_SLOT = np.dtype([("key", "u8"), ("start", "u8"), ("width", "u4"), ("height", "u4")])
_MOST_PROBES = 32


class ImageCache:
    """Made before the workers are forked. Memory is taken only as it fills."""

    def __init__(self, budget: int) -> None:
        slots = max(budget // _BYTES_A_SLOT, 1)
        self._slots = np.frombuffer(mmap.mmap(-1, slots * _SLOT.itemsize), _SLOT)
        self._pixels = mmap.mmap(-1, max(budget - self._slots.nbytes, 1))
        self._used = np.frombuffer(mmap.mmap(-1, 8), np.uint64)
        self._lock = multiprocessing.get_context("fork").Lock()

    def get(self, name: str) -> Image.Image | None:
        if (place := self._place(key := _key(name))) is None:
            return None
        own, start, width, height = self._slots[place].item()
        if own != key:
            return None
        return Image.frombytes(
            "RGB", (width, height), self._pixels[start : start + 3 * width * height]
        )

    def put(self, name: str, image: Image.Image) -> None:
        size = 3 * image.width * image.height
        # It never waits, since a worker may have been ended while it held the lock.
        if int(self._used[0]) + size > len(self._pixels) or not self._lock.acquire(block=False):
            return
        try:
            place, start = self._place(key := _key(name)), int(self._used[0])
            if place is None or self._slots["key"][place] or start + size > len(self._pixels):
                return
            self._pixels[start : start + size] = image.tobytes()
            self._used[0] = start + size
            self._slots[place] = (0, start, *image.size)
            self._slots["key"][place] = key  # last, so that a reader finds a whole entry
        finally:
            self._lock.release()

    def _place(self, key: int) -> int | None:
        """The slot that has this key, or else the free one that would."""
        places = ((key + probe) % len(self._slots) for probe in range(_MOST_PROBES))
        return next((place for place in places if self._slots["key"][place] in (0, key)), None)


def _key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) or 1
