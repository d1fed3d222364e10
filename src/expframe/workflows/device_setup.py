"""What the config says about a rank's device, its kernels and its loader."""

import torch

from expframe.config.resolve import ResolvedConfig
from expframe.data.loader import Loader
from expframe.distributed.device import choose_device, configure_kernels
from expframe.errors import InputError


def set_up_device(config: ResolvedConfig, local_rank: int = 0) -> torch.device:
    requested = "cuda" if config.device == "auto" and config.cuda.devices else config.device
    device = choose_device(requested, local_rank, may_share_gpu=config.parallel.backend == "gloo")
    if device.type == "cpu" and config.parallel.sync_batch_norm:
        key = "parallel.sync_batch_norm"
        raise InputError(f"{key} needs CUDA, and this run is on the CPU. Set it to false.", key)
    if device.type == "cpu" and config.parallel.backend == "nccl":
        key = "parallel.backend"
        raise InputError(f"{key}=nccl needs CUDA, and this run is on the CPU. Use gloo.", key)
    deterministic, cuda = is_deterministic(config, device), config.cuda
    cudnn_benchmark = not deterministic if cuda.benchmark == "auto" else cuda.benchmark
    configure_kernels(device, config.train.threads, deterministic, cudnn_benchmark, cuda.tf32)
    return device


def is_deterministic(config: ResolvedConfig, device: torch.device) -> bool:
    """Whether kernels are deterministic, and gradients are summed in a fixed order."""
    return device.type == "cpu" if config.train.exact == "auto" else config.train.exact


def is_exact(config: ResolvedConfig, device: torch.device) -> bool:
    """Whether the run keeps the promise of the same weights on any number of ranks."""
    tunes_kernels = device.type == "cuda" and config.cuda.benchmark is True
    depends_on_timing = config.train.compile or tunes_kernels
    depends_on_ranks = config.parallel.sync_batch_norm or config.parallel.is_model_sharded
    return is_deterministic(config, device) and not (depends_on_timing or depends_on_ranks)


def build_loader(config: ResolvedConfig, device: torch.device) -> Loader:
    workers = config.train.workers
    if workers == "auto":  # on the CPU, workers would only take cores from the model
        workers = 0 if device.type == "cpu" else min(8, config.train.threads)
    return Loader(device, workers, config.cuda.pin_memory)
