"""A stand-in accelerator. It computes on the CPU, refuses what CUDA refuses, and counts the times
that the host would wait for a GPU.

`install()` makes it torch's accelerator for the rest of the process, so `device=auto` finds it.
It cannot show what depends on the hardware: rounding, autocast's choice of types, races, speed.
"""

import contextlib
import sys
from collections import Counter

import torch
import torch.distributed as dist
from torch.optim import optimizer
from torch.utils import _foreach_utils, backend_registration
from torch.utils._pytree import tree_leaves, tree_map

NAME = "standin"

waits = Counter()
"""By the line of expframe that asked."""

aten = torch.ops.aten
_INDEXING = {"index", "_unsafe_index", "index_put", "index_put_", "_index_put_impl_"}
# Their result is a Python value, or has a size that depends on the values.
_WAITING = {
    "_local_scalar_dense",
    "equal",
    "nonzero",
    "masked_select",
    "bincount",
    "_unique2",
    "nms",
}
# From the documentation of `torch.use_deterministic_algorithms`.
_NOT_DETERMINISTIC = {
    "_adaptive_avg_pool2d_backward",
    "adaptive_max_pool2d_backward",
    "grid_sampler_2d_backward",
    "histc",
    "nll_loss2d_forward",
    "reflection_pad2d_backward",
    "upsample_bicubic2d_backward",
    "upsample_bilinear2d_backward",
    "_upsample_bilinear2d_aa_backward",
}
_refusals_in_backward = []
_libraries = []  # their kernels last as long as they do


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    def tolist(self):
        return self.detach().cpu().tolist()

    def record_stream(self, stream):
        pass

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, copy.requires_grad) if hasattr(self, "_is_param") else copy


def _dispatch(operator, args, kwargs):
    name = operator.overloadpacket.__name__
    if name == "_has_compatible_shallow_copy_type":
        return False
    stays = kwargs.get("device") is None or kwargs["device"].type == NAME
    _refuse_as_cuda_would(name, args, kwargs)
    if _makes_host_wait(name, args, kwargs, stays):
        waits[calling_line()] += 1
    if name == "convolution_overrideable":
        operator = aten.convolution.default
    if "device" in kwargs:
        kwargs = kwargs | {"device": torch.device("cpu")}

    inputs = {}  # by the identity of their host tensors, which an in-place operator returns

    def unwrap(value):
        host = getattr(value, "host", value)
        inputs[id(host)] = value
        return host

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if not (operator._schema.is_mutable and id(value) in inputs):
            return DeviceTensor(value) if stays else value
        changed = inputs[id(value)]
        if (changed.shape, changed.stride()) != (value.shape, value.stride()):
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                changed.data = DeviceTensor(value)
        return changed

    return _map(wrap, operator(*_map(unwrap, args), **tree_map(unwrap, kwargs)))


def _map(function, value):
    """Several times as fast as `tree_map`, which would take most of a test's time."""
    if isinstance(value, list | tuple):
        return type(value)([_map(function, item) for item in value])
    return function(value)


def _refuse_as_cuda_would(name, args, kwargs):
    if name in _NOT_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
        _refuse(f"{name} does not have a deterministic implementation, but you set it.")
    if getattr(kwargs.get("generator"), "device", None) == torch.device("cpu"):
        _refuse(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if name in ("copy_", "_to_copy"):
        return
    operands = []
    _map(operands.append, [args[0], *args[2:]] if name in _INDEXING else [*args, *kwargs.values()])
    on_host = [t for t in operands if isinstance(t, torch.Tensor) and t.is_cpu]
    # A single number on the host may be read, but not written to or indexed.
    needs_device = operands[:1] if name.endswith("_") or name in _INDEXING else []
    if any((t.ndim and t.numel()) or any(t is first for first in needs_device) for t in on_host):
        _refuse(f"Expected all tensors to be on the same device, in {name}: {NAME}, cpu")


def _refuse(message):
    """torch's Python backend aborts on an error within a backward pass, so that one waits."""
    if torch._C._current_graph_task_id() < 0:
        raise RuntimeError(message)
    _refusals_in_backward.append(message)


def _backward(*args, **kwargs):
    torch.autograd.backward(*args, **kwargs)
    if _refusals_in_backward:
        raise RuntimeError(_refusals_in_backward.pop())


def _makes_host_wait(name, args, kwargs, stays):
    if name == "_to_copy":
        return not stays and not kwargs.get("non_blocking")
    if name == "copy_":
        return args[0].is_cpu != args[1].is_cpu and not any(args[2:])
    if name in _INDEXING:
        indices = [index for index in tree_leaves(args[1]) if index is not None]
        return any(index.dtype == torch.bool or index.is_cpu for index in indices)
    return name in _WAITING


def calling_line():
    frame = sys._getframe()
    while frame and "/expframe/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame and f"{frame.f_code.co_filename.rpartition('/expframe/')[2]}:{frame.f_lineno}"


class _Backend(backend_registration._DummyBackendModule):
    """As `torch.cuda` is for CUDA. Its random numbers are the host's."""

    def get_device_name(self, device):
        return "stand-in device"

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed(self, seed):
        pass

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def device(self, device):
        return contextlib.nullcontext()

    def _lazy_init(self):
        pass


def _register_kernels():
    """Whatever makes a tensor on a device ends in one of these, and the tensor does the rest."""

    def empty(size, memory_format=None, dtype=None, **_):
        return DeviceTensor(torch.empty(size, dtype=dtype, memory_format=memory_format))

    def empty_strided(size, stride, dtype=None, **_):
        return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))

    operators, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    operators.impl("empty.memory_format", empty, "PrivateUse1")
    operators.impl("empty_strided", empty_strided, "PrivateUse1")
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _libraries.extend([operators, fallbacks])


def _keep_parameters_identity():
    """`Module.to` does for a GPU, so an optimiser that was built before the move still works."""
    move = torch.nn.Module.to

    def to(module, *args, **kwargs):
        leaves_host = any(getattr(arg, "type", None) == NAME for arg in args)
        is_on_host = all(parameter.is_cpu for parameter in module.parameters())
        torch.__future__.set_swap_module_params_on_conversion(leaves_host and is_on_host)
        try:
            return move(module, *args, **kwargs)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)

    torch.nn.Module.to = to


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    _register_kernels()
    _keep_parameters_identity()
    torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor(device=)` is a copy
    torch.autograd.set_multithreading_enabled(False)  # Python's backend has no device threads
    _foreach_utils._foreach_supported_types.append(DeviceTensor)
    optimizer._foreach_supported_types.append(DeviceTensor)
    dist.Backend.default_device_backend_map[NAME] = "gloo"
    torch.Tensor.backward = _backward
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.accelerator.max_memory_allocated = lambda device: 1
