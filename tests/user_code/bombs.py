"""Reads the working folder's bombs with 200 MB to spare."""

import resource
from pathlib import Path

import psutil

from expframe import InputError
from expframe.data import read_image
from expframe.data.io.arrays import read_array
from expframe.data.io.tables import read_lines
from expframe.tasks.detection.voc import Voc
from expframe.utils.files import read_yaml

cap = psutil.Process().memory_info().vms + 200 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
readers = {
    read_image: ["a.png"],
    read_array: ["a.png", "a.npy"],
    read_lines: ["a.txt"],
    read_yaml: ["laughs.yaml", "deep.yaml"],
    Voc: ["laughs", "thief"],
}
for read, names in readers.items():
    for name in names:
        try:
            read(Path(name))
        except InputError as error:
            print("refused:", error)
