"""Under torchrun: writes what this rank's own DataLoader gives in one epoch."""

import hashlib
import json
import sys
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader

import expframe

dist.init_process_group("gloo")
config = expframe.compose(*sys.argv[1:])
dataset = expframe.build_dataset(config)
sampler = expframe.build_sampler(config, dataset)
loader = DataLoader(dataset, batch_size=8, sampler=sampler, num_workers=2)
images = [image for batch in loader for image in batch["image"]]
digests = [hashlib.sha256(image.numpy().tobytes()).hexdigest() for image in images]
Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(digests))
dist.barrier()
dist.destroy_process_group()
