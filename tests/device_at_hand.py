"""Apart from the harness, which each command imports: asking for a GPU would make its forks bad."""

import torch

HAS_GPU = torch.cuda.is_available()
DEVICE_PRELUDE = None if HAS_GPU else "standin:install"
