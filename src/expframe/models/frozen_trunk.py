"""Running a frozen trunk once for each input, and taking its output from the cache after that."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from queue import SimpleQueue
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from expframe.data.cache import Arrays, cache
from expframe.errors import InputError
from expframe.models.trunks import Trunk
from expframe.utils.device import one_thread
from expframe.utils.fingerprint import fingerprint
from expframe.utils.tensors import tensors_in


@dataclass(frozen=True)
class Circumstances:
    key: object  # whose `repr` names all else that the output depends on
    autocast: Callable[[], AbstractContextManager[Any]]
    repeats_in_training: bool  # whether the inputs do. Those of evaluation always do.


class _UpToHead(nn.Module):
    """A classifier as far as the input of its last layer."""

    def __init__(self, model: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.model, self.head = model, head

    def forward(self, images: Tensor) -> Tensor:
        seen: list[tuple[Tensor, Tensor]] = []
        with self.head.register_forward_hook(lambda _, inputs, out: seen.append((inputs[0], out))):
            logits = self.model(images)
        if not (seen and isinstance(logits, Tensor) and logits.equal(seen[-1][1])):
            raise InputError(
                "finetune=probe: this model's logits are more than its last layer's output, or are "
                "NaN. Name the modules to freeze in finetune.trunk."
            )
        return seen[-1][0]


class _CachedModule:
    """Each sample is computed alone and on one thread, so that its output is the same whichever
    run, rank or batch first met it. The run's threads take a sample each."""

    def __init__(
        self, module: nn.Module, given: Circumstances, head: Sequence[Tensor] = ()
    ) -> None:
        self._given, self._head = given, head
        self._structure: pytree.TreeSpec | None = None
        self._threads = torch.get_num_threads()
        self._idle: SimpleQueue[nn.Module] = SimpleQueue()
        for _ in range(self._threads):  # these share the tensors, and have no dropout
            shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
            self._idle.put(copy.deepcopy(module, shared).eval())

    def __call__(self, is_training: bool, *args: Any, **kwargs: Any) -> Any:
        first, *others = inputs = tensors_in((args, kwargs))
        is_batch = all(other.shape[:1] == first.shape[:1] for other in others)
        varies = is_training and not self._given.repeats_in_training
        if varies or not is_batch or any(tensor.requires_grad for tensor in inputs):
            return self._compute((args, kwargs))
        rows = (partial(_row, n) for n in range(len(first)))
        samples = [pytree.tree_map_only(Tensor, row, (args, kwargs)) for row in rows]
        keys = [(self._identity, _digest(sample)) for sample in samples]
        found = [cache.find(key) for key in keys]
        # The output's structure is not in the cache, so the first call computes one sample.
        new = [n for n, x in enumerate(found) if x is None or (n, self._structure) == (0, None)]
        for n, output in zip(new, self._compute_each([samples[n] for n in new]), strict=True):
            leaves, self._structure = pytree.tree_flatten(output)
            cache.put(keys[n], arrays := _as_arrays(leaves))
            found[n] = arrays
        assert self._structure is not None
        leaves = [_joined(found, str(n), first.device) for n in range(self._structure.num_leaves)]
        return pytree.tree_unflatten(leaves, self._structure)

    @cached_property
    def _identity(self) -> object:
        """Not before the first call, since a checkpoint is restored until then."""
        self._idle.put(module := self._idle.get())
        return fingerprint(module, by_shape=self._head), self._given.key

    def _compute_each(self, samples: list[Any]) -> list[Any]:
        if not samples:
            return []
        pool = ThreadPoolExecutor(self._threads, initializer=torch.set_num_threads, initargs=(1,))
        with one_thread(), pool:
            return list(pool.map(self._compute, samples))

    def _compute(self, inputs: Any) -> Any:
        module = self._idle.get()
        try:
            has_gradient = any(tensor.requires_grad for tensor in tensors_in(inputs))
            with torch.set_grad_enabled(has_gradient), self._given.autocast():
                return module(*inputs[0], **inputs[1])
        finally:
            self._idle.put(module)


@contextmanager
def cached_trunk(model: nn.Module, trunk: Trunk, given: Circumstances) -> Iterator[None]:
    """Within this, the frozen trunk of the model and of its copies goes through the cache."""
    replaced: dict[nn.Module, Callable[..., Any]] = {}
    if isinstance(trunk.head, nn.Linear):
        (name,) = (name for name, part in model.named_modules() if part is trunk.head)
        features = _CachedModule(_UpToHead(model, trunk.head), given, [*trunk.head.parameters()])
        replaced[model] = lambda own, images: own.get_submodule(name)(
            features(own.training, images)
        )
    for module in trunk.modules:
        replaced[module] = partial(_through, _CachedModule(module, given))
    for module, forward in replaced.items():
        module.forward = MethodType(forward, module)
    try:
        yield
    finally:
        for module in replaced:
            del module.forward


def _through(cached: _CachedModule, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return cached(module.training, *args, **kwargs)


def _row(number: int, tensor: Tensor) -> Tensor:
    return tensor[number : number + 1].clone(memory_format=torch.contiguous_format)


def _digest(sample: Any) -> str:
    digest = hashlib.sha256()
    for leaf in pytree.tree_leaves(sample):
        if isinstance(leaf, Tensor):
            digest.update(leaf.cpu().view(-1).view(torch.uint8).numpy().data)
            leaf = leaf.dtype, leaf.shape
        digest.update(repr(leaf).encode())
    return digest.hexdigest()


def _as_arrays(leaves: list[Tensor | None]) -> Arrays:
    """NumPy has no bfloat16."""
    if not all(x is None or (isinstance(x, Tensor) and x.shape[:1] == (1,)) for x in leaves):
        raise InputError(
            "finetune.trunk must give tensors with a row a sample. Name other modules."
        )
    tensors = {str(n): leaf.cpu() for n, leaf in enumerate(leaves) if leaf is not None}
    return {n: (t.float() if t.is_floating_point() else t).numpy() for n, t in tensors.items()}


def _joined(samples: list[Any], leaf: str, device: torch.device) -> Tensor | None:
    if leaf not in samples[0]:
        return None
    return torch.from_numpy(np.concatenate([s[leaf] for s in samples])).contiguous().to(device)
