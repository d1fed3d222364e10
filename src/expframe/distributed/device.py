"""Choosing a rank's device, and the settings that decide how its kernels round."""

import os
import resource
from typing import Literal

import cv2
import torch

from expframe.errors import InputError
from expframe.utils.system import processor_name

Precision = Literal["fp32", "fp16", "bf16"]


def choose_device(
    requested: Literal["auto", "cpu", "cuda"], local_rank: int, may_share_gpu: bool
) -> torch.device:
    if requested == "cpu" or (requested == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if count == 0:
        raise InputError("torch finds no CUDA device. Check cuda.devices, or set device=cpu.")
    if local_rank >= count and not may_share_gpu:
        raise InputError(
            f"There are more ranks on this machine than its {count} GPUs. Lower ranks and keep "
            "train.shards, which gives the same result, or share GPUs with parallel.backend=gloo."
        )
    device = torch.device("cuda", local_rank % count)
    torch.cuda.set_device(device)
    return device


def configure_kernels(
    device: torch.device, threads: int, deterministic: bool, cudnn_benchmark: bool, tf32: bool
) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(0)  # as in loader workers, which OpenCV's thread pool would not survive
    torch.set_deterministic_debug_mode("error" if deterministic else "default")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device.type == "cuda":
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = cudnn_benchmark
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def describe_platform(device: torch.device) -> str:
    """The processor and the version of torch, on which the bits depend."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{processor_name()} ({capability}), torch {torch.__version__}"


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
