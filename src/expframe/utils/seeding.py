"""Every random number is a function of a key, so no generator's state is ever saved."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*key: int | str) -> int:
    text = "/".join(map(str, key))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def derive_seeds(key: Sequence[int | str], endings: Iterable[int]) -> list[int]:
    prefix = "/".join(map(str, key))
    return [derive_seed(prefix, ending) for ending in endings]


def generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))


def seed_host(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def seed_all(*key: int | str) -> None:
    seed = derive_seed(*key)
    seed_host(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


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
