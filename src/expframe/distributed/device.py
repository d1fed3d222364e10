"""Choosing a rank's device, and the settings that decide how its kernels round."""

import os

import cv2
import torch

from expframe.config.schema import Config, settled
from expframe.data.loader import Loader
from expframe.errors import InputError
from expframe.runs.provenance import processor_name


def choose_device(config: Config, local_rank: int) -> torch.device:
    wants_cuda = config.device == "cuda" or (config.device == "auto" and config.cuda.devices)
    if config.device == "cpu" or not (wants_cuda or torch.cuda.is_available()):
        _refuse_cuda_settings(config)
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if count == 0:
        raise InputError("torch finds no CUDA device. Check cuda.devices, or set device=cpu.")
    if local_rank >= count and config.parallel.backend != "gloo":
        raise InputError(
            f"There are more ranks on this machine than its {count} GPUs. Lower ranks and keep "
            "train.shards, which gives the same result, or share GPUs with parallel.backend=gloo."
        )
    device = torch.device("cuda", local_rank % count)
    torch.cuda.set_device(device)
    return device


def _refuse_cuda_settings(config: Config) -> None:
    if config.parallel.sync_batch_norm:
        key = "parallel.sync_batch_norm"
        raise InputError(f"{key} needs CUDA, and this run is on the CPU. Set it to false.", key)
    if config.parallel.backend == "nccl":
        key = "parallel.backend"
        raise InputError(f"{key}=nccl needs CUDA, and this run is on the CPU. Use gloo.", key)


def is_exact(config: Config, device: torch.device) -> bool:
    return device.type == "cpu" if config.train.exact == "auto" else config.train.exact


def configure_kernels(config: Config, device: torch.device) -> None:
    exact = is_exact(config, device)
    torch.set_num_threads(settled(config.train.threads))
    cv2.setNumThreads(0)  # as in loader workers, which OpenCV's thread pool would not survive
    torch.set_deterministic_debug_mode("error" if exact else "default")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device.type == "cuda":
        if exact:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        benchmark = config.cuda.benchmark
        torch.backends.cudnn.benchmark = not exact if benchmark == "auto" else benchmark
        torch.backends.cudnn.allow_tf32 = config.cuda.tf32
        torch.backends.cuda.matmul.allow_tf32 = config.cuda.tf32


def build_loader(config: Config, device: torch.device) -> Loader:
    workers = config.train.workers
    if workers == "auto":  # on the CPU, workers would only take cores from the model
        workers = 0 if device.type == "cpu" else min(8, settled(config.train.threads))
    return Loader(device, workers, config.cuda.pin_memory)


def autocast(config: Config, device: torch.device) -> torch.autocast:
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(config.train.precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def describe_platform(device: torch.device) -> str:
    """What the bits depend on beyond the config."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{processor_name()} ({capability}), torch {torch.__version__}"
