"""Code that watches a run's device, or uses it wrongly."""

import errno
import fcntl
import json
import os
import platform
import resource
import sys
import warnings
from pathlib import Path

import standin
import torch

import expframe
from expframe.runs import lock
from expframe.tasks.classification.models import ResNet9
from expframe.utils import system


class CountWaits(expframe.Callback):
    """Writes where the host waits for the device in the first untraced step, and ends the run."""

    def on_step(self, context, losses):
        if context.step == 4:
            standin.waits.clear()
            if torch.cuda.is_initialized():
                torch.cuda.set_sync_debug_mode("warn")
                warnings.filterwarnings("always", "called a synchronizing")
                warnings.showwarning = lambda *_: standin.waits.update([standin.calling_line()])
        if context.step == 5:
            Path("waits.json").write_text(json.dumps(standin.waits))
            raise expframe.InputError("The waits are counted.")


def term_without_device():
    return lambda output, batch, step: output @ torch.ones(output.shape[1])


def term_that_waits():
    return lambda output, batch, step: output[:, 0] * float(output.detach().mean() > 0)


class SamplingNet(ResNet9):
    def forward(self, images):
        grid = images[:, :2].permute(0, 2, 3, 1).tanh()
        maps = torch.nn.functional.grid_sample(self.trunk(images), grid, align_corners=False)
        return self.head(maps.mean(dim=(2, 3)))


def smooth_net(num_classes, width, dropout):
    """Without a ReLU or a maximum, whose flips make any rounding large within a few steps."""
    nn = torch.nn
    layers = [nn.Conv2d(3, width, 3, bias=False), nn.BatchNorm2d(width), nn.GELU()]
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *pooling, nn.Linear(width, num_classes))


class HeadByRank(ResNet9):
    def __init__(self, num_classes, width, dropout):
        super().__init__(num_classes, width, dropout)
        self.last = torch.nn.ModuleList(torch.nn.Linear(num_classes, num_classes) for _ in range(2))

    def forward(self, images):
        return self.last[torch.distributed.get_rank()](super().forward(images))


class KernelFlags(expframe.Callback):
    def on_step(self, context, losses):
        with Path("benchmark").open("a") as file:
            print(int(torch.backends.cudnn.benchmark), end="", file=file)


class WatchTf32(expframe.Callback, torch.overrides.TorchFunctionMode):
    """Writes, for each function that multiplies matrices, whether TF32 was ever allowed there."""

    def on_start(self, context):
        self.seen = {}
        self.__enter__()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "linear"):
            caller = sys._getframe(1).f_code.co_name
            self.seen[caller] = (
                self.seen.get(caller, False) or torch.backends.cuda.matmul.allow_tf32
            )
        return function(*args, **kwargs or {})

    def on_step(self, context, losses):
        self.__exit__(None, None, None)
        Path("tf32.json").write_text(json.dumps(self.seen))


class Growing(expframe.SampleTransform):
    """Each image is a pixel larger than the last."""

    side = 32

    def __call__(self, sample):
        self.side += 1
        return sample | {"image": torch.zeros(3, self.side, self.side)}


class NoBadFork(expframe.Callback):
    """CUDA is unusable in a process whose parent had so much as counted the GPUs."""

    every_rank = True

    def on_start(self, context):
        self.on_abort({"folder": context.folder})

    def on_abort(self, result):
        with Path(result["folder"], "forks").open("a") as file:
            print("bad" if torch.cuda._is_in_bad_fork() else "good", file=file)


def count_gpus():
    torch.cuda.is_available()


def allow_few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))


def pose_as_macos():
    for name in ("fork", "register_at_fork", "sched_getaffinity", "waitid"):
        delattr(os, name)
    platform.system = lambda: "Darwin"
    system.ctypes = None  # through which it calls prctl and mallopt


def take_flock_away():
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fcntl.flock, lock.LEASE_SECONDS = flock, 1.5


def term_with_breakpoint():
    def term(output, batch, step):
        if step == 1:
            breakpoint()
        return 0 * output[:, 0]

    return term


def term_too_large():
    return lambda output, batch, step: output.new_ones(2**40)[: len(output)]
