"""CIFAR-10 without expframe's engine: the same model, data, batch, optimiser and schedule.

usage: classify.py lightning|tuned resnet9|mlp ROOT EPOCHS SEED [WIDTH BATCH WORKERS]

With the last three it takes the GPU, if there is one, and bf16.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from clock import Clock
from PIL import Image

from expframe.tasks.classification.models import MLP, ResNet9

peer, kind, root, epochs, seed = *sys.argv[1:4], *map(int, sys.argv[4:6])
WIDTH, BATCH, WORKERS = map(int, sys.argv[6:] or [16, 64 if kind == "resnet9" else 128, 0])
ON_GPU = bool(sys.argv[6:]) and torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
UNTIMED_STEPS = 20 if ON_GPU else 4


def read(pattern: str) -> tuple[np.ndarray, torch.Tensor]:
    files = sorted(Path(root).rglob(pattern))
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32), torch.from_numpy(records[:, 0]).long()


def tick(samples: int) -> None:
    if ON_GPU and clock.steps + 1 in (UNTIMED_STEPS, STEPS):
        torch.cuda.synchronize()
    clock.tick(samples)


def optimisation(fused: bool | None = None):
    if kind == "resnet9":
        decayed = [{"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 2e-3}]
        others = [{"params": [p for p in model.parameters() if p.ndim == 1]}]
        optimizer = torch.optim.SGD(decayed + others, 0.2, 0.9, nesterov=True, fused=fused)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=fused)
    rate = lambda step: np.interp(step / STEPS, [0, 0.2, 1], [0.04, 1, 0])  # noqa: E731
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, rate)


def torchvision_loader():
    from torchvision import transforms

    crop = transforms.RandomCrop(32, padding=4, padding_mode="reflect")
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    rows = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1))

    class Cifar(torch.utils.data.Dataset):
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            return transform(Image.fromarray(rows[index])), int(labels[index])

    options = {"num_workers": WORKERS, "persistent_workers": bool(WORKERS), "pin_memory": ON_GPU}
    return torch.utils.data.DataLoader(Cifar(), BATCH, shuffle=True, **options)


def normalised(images: np.ndarray) -> torch.Tensor:
    mean, std = (255 * torch.tensor(own).view(3, 1, 1) for own in (MEAN, STD))
    return torch.from_numpy(images).float().sub_(mean).div_(std)


def tuned_batches():
    """Padded once; each batch is one gather of bytes, in the layout that the model wants."""
    padded = np.pad(pixels, [(0, 0), (0, 0), (4, 4), (4, 4)], "reflect")
    both = np.stack([padded, padded[..., ::-1]])
    windows = np.lib.stride_tricks.sliding_window_view(both, (32, 32), axis=(3, 4))
    rng = np.random.default_rng(seed)
    for _ in range(epochs):
        for chosen in np.split(rng.permutation(len(labels)), range(BATCH, len(labels), BATCH)):
            flip, top, left = (rng.integers(n, size=len(chosen)) for n in (2, 9, 9))
            images = normalised(windows[flip, chosen, :, top, left])
            is_convolutional = kind == "resnet9"
            layout = torch.channels_last if is_convolutional else torch.contiguous_format
            yield images.contiguous(memory_format=layout), labels[chosen]


def batches_from_gpu_memory():
    """The whole set lies on the GPU, padded, flipped and normalised."""
    padded = F.pad(normalised(pixels).to(DEVICE), [4] * 4, "reflect").bfloat16()
    windows = torch.stack([padded, padded.flip(3)]).unfold(3, 32, 1).unfold(4, 32, 1)
    targets = labels.to(DEVICE)
    for _ in range(epochs):
        for chosen in torch.randperm(len(labels), device=DEVICE).split(BATCH):
            flip, top, left = (torch.randint(n, chosen.shape, device=DEVICE) for n in (2, 9, 9))
            images = windows[flip, chosen, :, top, left]
            yield images.contiguous(memory_format=torch.channels_last), targets[chosen]


def loop(batches, optimizer, schedule) -> None:
    for images, targets in batches:
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
            loss = F.cross_entropy(model(images.to(DEVICE)), targets.to(DEVICE))
        loss.backward()
        optimizer.step()
        schedule.step()
        tick(len(targets))


def with_lightning() -> None:
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch, index):
            loss = F.cross_entropy(self.model(batch[0]), batch[1])
            self.log("train_loss", loss)
            return loss

        def on_train_batch_end(self, outputs, batch, index):
            tick(len(batch[1]))

        def configure_optimizers(self):
            optimizer, schedule = optimisation()
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    precision = "bf16-mixed" if ON_GPU else "32-true"
    trainer = lightning.Trainer(
        max_epochs=epochs, accelerator=DEVICE.type, devices=1, precision=precision, benchmark=True
    )
    trainer.fit(Classifier(), torchvision_loader())


torch.manual_seed(seed)
torch.backends.cudnn.benchmark = True
model = (ResNet9(10, WIDTH) if kind == "resnet9" else MLP(10)).to(DEVICE)
(pixels, labels), clock = read("data_batch_*.bin"), Clock(UNTIMED_STEPS)
STEPS = epochs * -(-len(labels) // BATCH)
if peer == "lightning":
    with_lightning()
else:
    from expframe.utils.system import tune_malloc

    tune_malloc()
    model.to(memory_format=torch.channels_last)
    loop(batches_from_gpu_memory() if ON_GPU else tuned_batches(), *optimisation(fused=True))

images, targets = read("test_batch.bin")
model.cpu()
with torch.no_grad():
    guesses = torch.cat([model.eval()(part) for part in normalised(images).split(BATCH)]).argmax(1)
print("\n" + json.dumps(clock.figures | {"accuracy": float((guesses == targets).float().mean())}))
