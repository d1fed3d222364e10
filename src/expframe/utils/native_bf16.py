"""Whether this machine computes in bfloat16 itself. Emulating it is many times slower than fp32."""

import subprocess
import sys
from functools import cache

from expframe.utils.system import processor_flags

_CPU_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # the last is Arm's
_ASK_TORCH = "from expframe.utils.device import accelerator_has_bf16 as has; print(has())"


@cache
def has_native_bf16(may_use_accelerator: bool) -> bool:
    """Another process asks torch, since CUDA would not survive the fork of the ranks."""
    if may_use_accelerator:
        answer = subprocess.check_output([sys.executable, "-P", "-c", _ASK_TORCH], text=True)
        if (last := answer.split()[-1]) != "None":
            return last == "True"
    return bool(_CPU_FLAGS & processor_flags())
