"""What the config says about a rank's device, its kernels and its loader."""

import torch
import torch.distributed as dist

from expframe.config.resolve import ResolvedConfig
from expframe.data.loader import Loader
from expframe.errors import InputError
from expframe.utils.device import CPU, choose_device, configure_kernels
from expframe.utils.system import can_fork


def set_up_device(config: ResolvedConfig, local_rank: int = 0) -> torch.device:
    parallel, cuda = config.parallel, config.cuda
    requested = "cuda" if config.device == "auto" and cuda.devices else config.device
    device = choose_device(requested, local_rank, may_share_gpu=parallel.backend == "gloo")
    if device == CPU and parallel.sync_batch_norm:
        key = "parallel.sync_batch_norm"
        raise InputError(f"{key} needs CUDA, and this run is on the CPU. Set it to false.", key)
    if device == CPU and parallel.backend == "nccl":
        key = "parallel.backend"
        raise InputError(f"{key}=nccl needs CUDA, and this run is on the CPU. Use gloo.", key)
    if device != CPU and parallel.pipeline.size > 1 and backend_for(config, device) == "gloo":
        raise InputError(
            "gloo cannot pass a GPU's tensors from one pipeline stage to the next. Give each rank "
            "a GPU and set parallel.backend=nccl, or set device=cpu.",
            "parallel.backend",
        )
    deterministic = is_deterministic(config, device)
    configure_kernels(
        device, config.train.threads, deterministic, cuda.benchmark is True, cuda.tf32
    )
    return device


def backend_for(config: ResolvedConfig, device: torch.device) -> str:
    backend = config.parallel.backend
    return dist.get_default_backend_for_device(device) if backend == "auto" else backend


def is_deterministic(config: ResolvedConfig, device: torch.device) -> bool:
    """Whether kernels are deterministic, and gradients are summed in a fixed order."""
    return device == CPU if config.train.exact == "auto" else config.train.exact


def is_exact(config: ResolvedConfig, device: torch.device) -> bool:
    """Whether the run keeps the promise of the same weights on any number of ranks."""
    depends_on_ranks = config.parallel.sync_batch_norm or config.parallel.is_model_sharded
    return is_deterministic(config, device) and not (config.train.compile or depends_on_ranks)


def rounding_of(config: ResolvedConfig, device: torch.device) -> float:
    """The largest relative change in a layer's output that counts as rounding."""
    is_tf32 = config.train.precision == "fp32" and config.cuda.tf32 and device != CPU
    return {"fp32": 1e-4, "fp16": 2e-2, "bf16": 1e-1}["fp16" if is_tf32 else config.train.precision]


def build_loader(config: ResolvedConfig, device: torch.device) -> Loader:
    workers, cuda = config.train.workers, config.cuda
    if workers == "auto":  # on the CPU, workers would only take cores from the model
        workers = min(8, config.train.threads) if device != CPU and can_fork() else 0
    may_tune = cuda.benchmark == "auto" and not is_deterministic(config, device)
    return Loader(device, workers, cuda.pin_memory, tunes_kernels=may_tune and device != CPU)
