"""A rank's device, and the settings that decide how its kernels round.

Only this module tells one kind of accelerator from another.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import cv2
import torch

from expframe.errors import InputError
from expframe.utils.cpu_convolutions import limit_bf16_to_plain_convolutions
from expframe.utils.system import peak_resident_bytes, processor_name

Precision = Literal["fp32", "fp16", "bf16"]

CPU = torch.device("cpu")
_MAX_TUNED_SIZES = 4


def choose_device(requested: str, local_rank: int, may_share_gpu: bool) -> torch.device:
    if requested == "cpu":
        return CPU
    found = torch.accelerator.current_accelerator(check_available=True)
    if requested == "auto" and default_device() == CPU:
        return CPU
    if found is None or requested not in ("auto", found.type):
        remedy = "Check cuda.devices, or set" if requested == "cuda" else "Set"
        raise InputError(f"torch finds no {requested.upper()} device. {remedy} device=cpu.")
    count = torch.accelerator.device_count()
    if local_rank >= count and not may_share_gpu:
        raise InputError(
            f"There are more ranks on this machine than its {count} GPUs. Lower ranks and keep "
            "train.shards, which gives the same result, or share GPUs with parallel.backend=gloo."
        )
    torch.accelerator.set_device_index(local_rank % count)
    return torch.device(found.type, local_rank % count)


def default_device() -> torch.device:
    """That of `device=auto`, without making it the process's current one."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return CPU if found is None or found.type == "mps" else found  # mps is untested


def accelerator_has_bf16() -> bool | None:
    """None without one. It starts CUDA."""
    if (device := default_device()) == CPU:
        return None
    return bool(torch.get_device_module(device).is_bf16_supported(including_emulation=False))


def has_own_memory(device: torch.device) -> bool:
    """If so, copies to it can be asynchronous, from pinned memory and on a stream of their own."""
    return device.type not in ("cpu", "mps")


def float64_device(device: torch.device) -> torch.device:
    """The device itself, unless it lacks that type."""
    return CPU if device.type == "mps" else device


def configure_kernels(
    device: torch.device, threads: int, deterministic: bool, cudnn_benchmark: bool, tf32: bool
) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(0)  # as in loader workers, which OpenCV's thread pool would not survive
    torch.set_deterministic_debug_mode("error" if deterministic else "default")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device != CPU:
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = cudnn_benchmark
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32


@contextmanager
def kernel_settings_preserved() -> Iterator[None]:
    """Undoes `configure_kernels`, in a process that is not expframe's own."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    mode, flags = (
        torch.get_deterministic_debug_mode(),
        (cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32),
    )
    deterministic: Any = torch.utils.deterministic
    fills = deterministic.fill_uninitialized_memory
    try:
        yield
    finally:
        deterministic.fill_uninitialized_memory = fills
        torch.set_num_threads(threads)
        cv2.setNumThreads(opencv_threads)
        torch.set_deterministic_debug_mode(mode)
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = flags


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class KernelTuning:
    """cuDNN times its kernels anew for each size of input, which pays only if sizes come again."""

    def __init__(self) -> None:
        self._sizes: set[tuple[int, ...]] = set()

    def adapt_to(self, inputs: Iterable[torch.Tensor]) -> None:
        if len(self._sizes) <= _MAX_TUNED_SIZES:
            self._sizes |= {tuple(tensor.shape[-2:]) for tensor in inputs if tensor.ndim >= 3}
        torch.backends.cudnn.benchmark = len(self._sizes) <= _MAX_TUNED_SIZES


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    if (device, precision) == (CPU, "bf16"):
        limit_bf16_to_plain_convolutions()
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Float32 with all its bits: without autocast, and without TF32, which keeps only as many of
    them as float16 does. The backward pass is not affected."""
    with torch.autocast(device.type, enabled=False), nullcontext() if device == CPU else _no_tf32():
        yield


@contextmanager
def _no_tf32() -> Iterator[None]:
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before


def needs_deterministic_form(tensor: torch.Tensor) -> bool:
    """Whether kernels that add with atomics, as many backward passes on a GPU do, are forbidden."""
    return not tensor.is_cpu and torch.are_deterministic_algorithms_enabled()


def seed_accelerator(seed: int) -> None:
    """Only one that is in use: seeding must not start it."""
    if (found := torch.accelerator.current_accelerator()) is not None:
        module = torch.get_device_module(found)
        if getattr(module, "is_initialized", module.is_available)():
            module.manual_seed(seed)


def generator_state(device: torch.device) -> torch.Tensor:
    module: Any = torch.get_device_module(device)
    return torch.get_rng_state() if device == CPU else module.get_rng_state(device)


def generator_name(device: torch.device) -> str:
    """All CPUs draw the same numbers from a seed. Those of a GPU depend on its count of cores."""
    if has_own_memory(device):
        return str(torch.get_device_module(device).get_device_name(device))
    return device.type.upper()


def describe_platform(device: torch.device) -> str:
    """The processor and the version of torch, on which the bits depend."""
    if has_own_memory(device):
        name = torch.get_device_module(device).get_device_name(device)
    else:
        unit = torch.backends.cpu.get_cpu_capability() if device == CPU else device.type
        name = f"{processor_name()} ({unit})"
    return f"{name}, torch {torch.__version__}"


def peak_memory_bytes(device: torch.device) -> int:
    if has_own_memory(device):
        return torch.accelerator.max_memory_allocated(device)
    return peak_resident_bytes()
