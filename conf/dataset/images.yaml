# Every image under a folder, without labels: +dataset@unlabelled.dataset=images
_target_: expframe.data.unlabelled.Images
task: unlabelled
root: null  # the folder of images
