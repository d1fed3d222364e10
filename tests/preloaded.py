"""What most commands would import or compute for themselves, done once in the process that they
are forked from. Nothing here may start a thread or depend on a test's environment."""

import gc
import importlib
import pkgutil

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import expframe
from expframe.runs.provenance import installed_packages
from expframe.utils.user_code import imported_files

# ONNX Runtime starts threads, and the others are tested for what they need when they load.
_LEFT_OUT = ("__main__", "deploy", "export", "optuna", "quantize", "trackers")
own = (module.name for module in pkgutil.walk_packages(expframe.__path__, "expframe."))

for name in [
    *(name for name in own if not any(part in name for part in _LEFT_OUT)),
    "harness",
    "matplotlib.backends.backend_agg",
    "onnxscript.function_libs.torch_lib.ops",
    "onnxscript.optimizer",
    "peft",
    "scipy.stats",
    "timm",
    "torch.distributed.fsdp",
    "torch.distributed.pipelining",
    "torchvision.transforms.v2",
    "transformers.models.auto.image_processing_auto",
    "transformers.models.dinov2.modeling_dinov2",
]:
    importlib.import_module(name)

installed_packages()
imported_files()
# ANTLR builds its tables as it goes.
OverridesParser.create().parse_overrides(["a.b=c", "+d=[1,0.5]", "e={f:true}", "g/h='i'", "~j"])
OmegaConf.create({"a": 1, "b": "${a}/${oc.env:HOME,x}"}).get("b")
gc.freeze()
