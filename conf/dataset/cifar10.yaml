# CIFAR-10, which it can download.
_target_: expframe.tasks.classification.cifar10.Cifar10
task: classification
name: cifar10
root: null  # holds cifar-10-batches-bin or cifar-10-batches-py
download: false  # whether to fetch the archive into the root, if it is not there
url: null  # a mirror to download from
checksum: null  # the archive's hash as algorithm:hex, if it is not the published binary one
