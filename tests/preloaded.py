"""What most commands would import or compute for themselves, done once in the process that they
are forked from. Nothing here may start a thread or depend on a test's environment."""

import gc
import importlib

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from expframe.runs.provenance import installed_packages

for name in [
    "expframe.cli.commands.train",
    "expframe.cli.main",
    "expframe.gate.plot",
    "expframe.launch.worker",
    "harness",
    "matplotlib.backends.backend_agg",
    "onnxscript.function_libs.torch_lib.ops",
    "onnxscript.optimizer",
    "scipy.stats",
    "timm",
    "torch.distributed.fsdp",
    "torch.distributed.pipelining",
    "torchvision.transforms.v2",
]:
    importlib.import_module(name)

installed_packages()
# ANTLR builds its tables as it goes.
OverridesParser.create().parse_overrides(["a.b=c", "+d=[1,0.5]", "e={f:true}", "g/h='i'", "~j"])
OmegaConf.create({"a": 1, "b": "${a}/${oc.env:HOME,x}"}).get("b")
gc.freeze()
