_target_: expframe.tasks.classification.cifar10.Cifar10
task: classification
name: cifar10
root: null  # holds cifar-10-batches-bin or cifar-10-batches-py
download: false
url: null  # a mirror
checksum: null  # algorithm:hex, for an archive other than the published binary one
