"""Notes on what a run reads."""

import os

from expframe.data.shards.dataset import ShardDataset


def note_samples():
    """A prelude: each process writes the training samples that it reads into a file."""
    read = ShardDataset.record

    def record(dataset, index):
        found = read(dataset, index)
        if dataset.split == "train":
            with open(f"samples-{os.getpid()}", "a") as file:  # noqa: PTH123
                print(found.name, file=file)
        return found

    ShardDataset.record = record
