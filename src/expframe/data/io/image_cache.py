"""Decoded images in memory that a rank shares with its loader workers.

It fills up to its budget and then stays as it is. When every epoch reads every image in a new
order, evicting one for another would gain nothing.
"""

import hashlib
import mmap
import multiprocessing

import numpy as np
from PIL import Image

_BUDGET_PER_SLOT = 2048  # bytes; the hash table stays half empty even with small images
_SLOT = np.dtype([("key", "u8"), ("start", "u8"), ("width", "u4"), ("height", "u4")])
_MAX_PROBES = 32


class ImageCache:
    """Create it before the workers are forked. Memory is allocated only as it fills."""

    def __init__(self, budget: int) -> None:
        slots = max(budget // _BUDGET_PER_SLOT, 1)
        self._slots = np.frombuffer(mmap.mmap(-1, slots * _SLOT.itemsize), _SLOT)
        self._pixels = mmap.mmap(-1, max(budget - self._slots.nbytes, 1))
        self._used = np.frombuffer(mmap.mmap(-1, 8), np.uint64)
        self._lock = multiprocessing.get_context("fork").Lock()

    def get(self, name: str) -> Image.Image | None:
        if (slot := self._find_slot(key := _key(name))) is None:
            return None
        stored_key, start, width, height = self._slots[slot].item()
        if stored_key != key:
            return None
        pixels = self._pixels[start : start + 3 * width * height]
        return Image.frombytes("RGB", (width, height), pixels)

    def put(self, name: str, image: Image.Image) -> None:
        size = 3 * image.width * image.height
        # Never wait for the lock: a worker may have been killed while it held it.
        if int(self._used[0]) + size > len(self._pixels) or not self._lock.acquire(block=False):
            return
        try:
            slot, start = self._find_slot(key := _key(name)), int(self._used[0])
            if slot is None or self._slots["key"][slot] or start + size > len(self._pixels):
                return
            self._pixels[start : start + size] = image.tobytes()
            self._used[0] = start + size
            self._slots[slot] = (0, start, *image.size)
            self._slots["key"][slot] = key  # last, so that a reader finds a whole entry
        finally:
            self._lock.release()

    def _find_slot(self, key: int) -> int | None:
        """The slot that holds this key, or else the first free one, by linear probing."""
        probes = ((key + probe) % len(self._slots) for probe in range(_MAX_PROBES))
        return next((slot for slot in probes if self._slots["key"][slot] in (0, key)), None)


def _key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) or 1
