"""An image folder that shows which reads miss the cache."""

from pathlib import Path

from expframe.data.io import decoding
from expframe.tasks.classification.image_folder import ImageFolder


class LoggedFolder(ImageFolder):
    """Appends each file that is decoded to `log`. New files are cached too."""

    def __init__(self, root: Path, split, log: Path, **options):
        self.log, decoding._MIN_CACHED_AGE = log, -1
        super().__init__(root, split, **options)

    def __getitem__(self, index):
        sample = super().__getitem__(index)

        def decode(reduction):
            with self.log.open("a") as file:
                print(self.describe(index), file=file)
            return sample["image"].decode(reduction)

        return sample | {"image": sample["image"].altered(decode=decode)}
