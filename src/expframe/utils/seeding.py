"""Every random number is a function of a key, so no generator's state is ever saved."""

import hashlib
import pickle
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from expframe.utils.device import seed_accelerator


def derive_seed(*key: int | str) -> int:
    text = "/".join(map(str, key))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def derive_seeds(key: Sequence[int | str], endings: Iterable[int]) -> list[int]:
    prefix = "/".join(map(str, key))
    return [derive_seed(prefix, ending) for ending in endings]


def generator(*key: int | str) -> np.random.Generator:
    """NumPy's generator, seeded by these numbers and texts alone."""
    return np.random.default_rng(derive_seed(*key))


def uniforms(seeds: Sequence[int], stream: int, count: int) -> NDArray[np.float32]:
    """`count` numbers in 0..1 for each seed, all at once, by SplitMix64 (Steele et al., 2014)."""
    positions = np.arange(1, count + 1, dtype=np.uint64) + np.uint64(stream << 32)
    bits = np.array(seeds, np.uint64)[:, None] + positions * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (bits >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def seed_own_generators(owner: object) -> None:
    """Albumentations draws from generators of its own. This seeds those of `owner`'s attributes."""
    for member in getattr(owner, "__dict__", {}).values():
        if hasattr(type(member), "set_random_seed"):
            member.set_random_seed(random.getrandbits(32))


def seed_host(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def seed_all(*key: int | str) -> None:
    seed = derive_seed(*key)
    seed_host(seed)
    seed_accelerator(seed)


def host_generators_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


@contextmanager
def host_generators_preserved() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


@contextmanager
def generators_preserved(device: torch.device) -> Iterator[None]:
    """The host's, and the device's."""
    devices = [] if device.type == "cpu" else [device]
    with (
        host_generators_preserved(),
        torch.random.fork_rng(devices, bool(devices), device_type=device.type),
    ):
        yield
