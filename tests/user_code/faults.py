"""Code that goes wrong on purpose, as a user's might."""

import os
import resource
import signal
import threading
import time

import numpy as np
import torch
import torch.distributed as dist

import expframe
from expframe.tasks.classification.models import ResNet9
from expframe.tasks.classification.shapes import Shapes
from expframe.tasks.classification.task import Classification


class Strike(expframe.Callback):
    """Does `action` on one rank after `step`, the first time that the run gets there."""

    every_rank = True

    def __init__(self, step, action, rank, marker="struck", stage="train"):
        self.step, self.action, self.rank, self.marker = step, action, rank, marker
        self.stage = stage

    def on_step(self, context, losses):
        marker = context.folder / self.marker
        is_mine = (dist.get_rank() if dist.is_initialized() else 0) == self.rank
        if (
            is_mine
            and (context.stage, context.step) == (self.stage, self.step)
            and not marker.exists()
        ):
            marker.touch()
            getattr(self, self.action)(context)

    def kill_run_at_once(self, context):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)

    def kill_run(self, context):
        """Once a save in the background is done, so that a test knows where it will resume."""
        for thread in threading.enumerate():
            if thread.name.startswith("ThreadPoolExecutor"):
                thread.join(60)
        self.kill_run_at_once(context)

    def kill_rank(self, context):
        os.kill(os.getpid(), signal.SIGKILL)

    def interrupt(self, context):
        os.kill(os.getpid(), signal.SIGINT)

    def terminate(self, context):
        os.kill(os.getpid(), signal.SIGTERM)

    def suspend(self, context):
        """With idle threads, any of which might take a signal as the process wakes."""
        for _ in range(32):
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        signal.raise_signal(signal.SIGSTOP)

    def hang(self, context):
        time.sleep(600)

    def await_go(self, context):
        while not (context.folder / "go").exists():
            time.sleep(0.01)

    def tell_gpus_and_await_go(self, context):
        (context.folder / "gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        self.await_go(context)

    def fail(self, context):
        raise KeyError("the first cause")

    def exhaust_memory(self, context):
        torch.empty(2**50)

    def fill_disk(self, context):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    def spoil_weights(self, context):
        next(context.model.parameters()).data.fill_(torch.nan)

    def zero_weights(self, context):
        for parameter in context.model.parameters():
            parameter.data.zero_()

    def exit_quietly(self, context):
        os._exit(0)

    def call_exit(self, context):
        raise SystemExit(0)

    def nudge_weights(self, context):
        next(context.model.parameters()).data.add_(1)


class Flawed(Shapes):
    """Training sample 17 has `flaw`. `diary` gets each training index that a rank reads."""

    def __init__(self, split, train_samples, eval_samples, size, seed, flaw=None, diary=None):
        super().__init__(split, train_samples, eval_samples, size, seed)
        self.is_train, self.flaw, self.diary = split == "train", flaw, diary

    def __getitem__(self, index):
        if self.diary and self.is_train and torch.utils.data.get_worker_info() is None:
            with open(self.diary, "a") as file:  # noqa: PTH123
                print(index, file=file)
        flaw = self.flaw if self.is_train and index == 17 else None
        if flaw == "unreadable":
            raise OSError("bad sector")
        if flaw == "bug":
            raise ZeroDivisionError("a bug in the data set")
        return super().__getitem__(index) | {"flaw": flaw or ""}

    def describe(self, index):
        return f"scene-{index}.png"


class NanPixels(expframe.SampleTransform):
    def __init__(self, value=torch.nan):
        self.value = value

    def __call__(self, sample):
        if sample["flaw"] == "pixels":
            sample["image"][0, 0, 0] = self.value
        return sample


def flawed_term(kind):
    """A loss term that is bad for the flawed sample, and 0 for all others."""

    def term(output, batch, step):
        flawed = torch.tensor([flaw == "term" for flaw in batch["flaw"]])
        zero = output[:, 0] - output[:, 0].detach()
        if kind == "gradient":  # sqrt is 0 at 0, and its slope is infinite
            return (zero + (~flawed).float()).sqrt() * flawed
        return zero * 0 + torch.where(flawed, {"loss": torch.nan, "spike": 1e4}[kind], 0.0)

    return term


class BadlyBuilt(ResNet9):
    def __init__(self, num_classes, width, dropout):
        torch.nn.Conv2d(3, 4, 3, groups=2)


class InexactNet(ResNet9):
    def forward(self, images):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # has no deterministic CPU kernel
        return super().forward(images)


class _InexactBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, features):
        return features.clone()

    @staticmethod
    def backward(context, gradient):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return gradient


class InexactTrunk(ResNet9):
    def forward(self, images):
        return self.head(_InexactBackward.apply(self.trunk(images).amax(dim=(2, 3))))


def detached_term():
    return lambda output, batch, step: (output.argmax(dim=1) != batch["label"]).float()


class NumpyState(expframe.Callback):
    def state_dict(self):
        return {"total": np.float64(1)}


class BranchingNet(ResNet9):
    def forward(self, images):
        return super().forward(images if images.mean() > 0 else -images)


def noting_term():
    """Writes a checksum of each shard's images into a file for its rank."""

    def term(output, batch, step):
        with open(f"images-{dist.get_rank()}", "a") as file:  # noqa: PTH123
            print(float(batch["image"].sum()), file=file)
        return 0 * output[:, 0]

    return term


class Sleepy:
    def __call__(self, image):
        time.sleep(0.01)
        return image


class BufferedTerm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.zeros(8))

    def forward(self, output, batch, step):
        return output @ self.weights


class FailingAbort(expframe.Callback):
    steps = 0

    def on_step(self, context, losses):
        self.steps += 1

    def on_abort(self, result):
        raise RuntimeError(f"{result['status']} with {self.steps} steps saved")

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class SizeWary(torch.nn.Module):
    """Traced at one size, it would be wrong for wide images."""

    def __init__(self, num_classes, dropout=0):
        super().__init__()
        self.head = torch.nn.Linear(3, num_classes)

    def forward(self, images):
        return self.head(images.mean(dim=(2, 3))) * (2 if images.shape[3] > 60 else 1)


class Erode(expframe.Callback):
    """Changes a weight behind the optimiser's back."""

    def __init__(self, after=0):
        self.after = after

    def on_step(self, context, losses):
        if context.step > self.after:
            next(context.model.parameters()).data.mul_(0.9)


def first_decay_rules():
    """As a run began before a model's `no_weight_decay()` counted."""
    from expframe.runs import identity_file

    identity_file.DECAY_RULES = 1


class Dimmed(expframe.BatchTransform):
    def __init__(self, factor=0.999):
        self.factor = factor

    def __call__(self, images, random):
        return images * self.factor


class Miscount(expframe.Callback):
    """Makes the accuracy a little too high."""

    def __init__(self):
        summarize = Classification.summarize
        Classification.summarize = lambda task, records: summarize(task, [*records, 0])


class _Spoiler(torch.nn.Module):
    """Spoils the marked samples: with a NaN, with minus infinity, or only in their gradient."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.is_marked = kind, None

    def forward(self, values):
        marked = self.is_marked[:, None, None, None]
        if self.kind == "gradient":
            return (values.abs() * ~marked + 1e-3 * ~marked).sqrt()
        return values + torch.where(marked, float(self.kind), 0)


class SpoiltNet(ResNet9):
    def __init__(self, num_classes, width, dropout, kind):
        super().__init__(num_classes, width, dropout)
        self.trunk.insert(1, _Spoiler(kind))

    def forward(self, images):
        self.trunk[1].is_marked = images[:, 0, 0, 0] == 7
        return super().forward(images)
