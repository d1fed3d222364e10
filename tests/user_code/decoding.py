"""An image folder that shows which reads miss the cache."""

from pathlib import Path

from expframe.data.io import images
from expframe.tasks.classification.image_folder import ImageFolder


class LoggedFolder(ImageFolder):
    """Appends each file that is decoded to `log`. New files are cached too."""

    open_image = staticmethod(images._open_image)

    def __init__(self, root: Path, split, log: Path, **options):
        def open_logged(path):
            with log.open("a") as file:
                print(path, file=file)
            return self.open_image(path)

        images._open_image, images._MIN_CACHED_AGE = open_logged, -1
        super().__init__(root, split, **options)
