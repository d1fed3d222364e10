"""Images in one folder a class, or named with their classes in a list."""

import hashlib
from collections import defaultdict
from pathlib import Path

from expframe import InputError, Sample
from expframe.data.images import list_images, read_image
from expframe.data.listings import SPLIT_NAMES, Split, split_folder
from expframe.problems import reading_on
from expframe.tasks.classification.list_files import Labelled, read_list

_ONE_LEVEL_DOWN = "Set the root to the folder that holds train/ and val/, or the classes' folders."


class ImageFolder:
    """`root/train/CLASS/...`, `root/val/CLASS/...`; or `root/CLASS/...`, which is all for training.

    A list file replaces its split's folder. Each line is a path below `root`, then a class.
    """

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        classes: list[str] | None = None,
    ) -> None:
        list_files = {"train": train_file, "val": val_file, "test": test_file}
        labelled = _read_split(root, split, list_files[split])
        if classes is None:  # the training split's, since another may lack some
            has_train = split != "train" and (train_file or split_folder(root, "train"))
            source = _read_split(root, "train", train_file) if has_train else labelled
            classes = _in_order({name for _, name in source})
            if len(classes) < 2:
                raise InputError(f"{root} has the one class '{classes[0]}'. {_ONE_LEVEL_DOWN}")
        numbers = {name: number for number, name in enumerate(classes)}
        for name, path in {name: path for path, name in labelled if name not in numbers}.items():
            with reading_on():
                raise InputError(
                    f"{path} has the class '{name}', which is not among the model's classes "
                    f"({', '.join(classes[:20])}). Rename or remove it."
                )
        labelled = [(path, name) for path, name in labelled if name in numbers]
        self.classes = classes
        self.labels = [numbers[name] for _, name in labelled]
        self._paths = [path for path, _ in labelled]
        listing = "\n".join(f"{p.name} {p.stat().st_size} {name}" for p, name in labelled)
        self.fingerprint = hashlib.sha256(listing.encode(errors="replace")).hexdigest()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Sample:
        return {"image": read_image(self._paths[index]), "label": self.labels[index]}

    def describe(self, index: int) -> str:
        return str(self._paths[index])


def _in_order(names: set[str]) -> list[str]:
    """Numbers sort as numbers, so that a list's labels 0 to 10 keep their values."""
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else sorted(names)


def _read_split(root: Path, split: str, list_file: Path | None) -> Labelled:
    if list_file is not None:
        labelled = read_list(root, list_file)
    elif folder := split_folder(root, split):
        labelled = _read_folder(folder)
    elif split == "train" and not any(split_folder(root, other) for other in SPLIT_NAMES):
        labelled = _read_folder(root)
        _refuse_splits_as_classes(root, labelled)
    else:
        message = f"{root} has no '{split}' folder. Add one, or name a list as {split}_file."
        if split == "val":
            message += (
                "\nOr validate on a share of the training set with data.holdout=0.1. "
                "To score all of a folder with `expframe eval`, add +dataset.split=train."
            )
        raise InputError(message)
    broken = {path for path, _ in labelled if not path.is_file()}
    for path in sorted(broken):
        with reading_on():
            raise InputError(f"{path} is a link to nothing. Repair or remove it.")
    return [(path, name) for path, name in labelled if path not in broken]


def _refuse_splits_as_classes(root: Path, labelled: Labelled) -> None:
    """Folders such as training/ and testing/ show themselves by having the same subfolders."""
    below: dict[str, set[str]] = defaultdict(set)
    for path, name in labelled:
        below[name].add(
            path.relative_to(root / name).parts[0] if path.parent != root / name else ""
        )
    if len(below) <= 3 and len(shared := set.intersection(*below.values()) - {""}) > 1:
        raise InputError(
            f"The classes in {root} would be {', '.join(below)}, which each hold "
            f"{', '.join(sorted(shared)[:3])}. Name splits train, val and test. {_ONE_LEVEL_DOWN}"
        )


def _read_folder(folder: Path) -> Labelled:
    paths = list_images(folder)
    if not paths:
        raise InputError(f"{folder} holds no images. Put them in one folder for each class.")
    for loose in (path for path in paths if path.parent == folder):
        with reading_on():
            raise InputError(f"{loose} is in no class's folder. Move or remove it.")
    return [(path, path.relative_to(folder).parts[0]) for path in paths if path.parent != folder]
