# Any photos, each seen twice under random homographies.
_target_: expframe.tasks.sparse_matching.homographies.Homographies
task: sparse_matching
name: homographies
root: null  # holds photos, or train/ and val/ with photos
size: [480, 640]  # height and width of a view, which is upright if its photo is
keypoints: 512  # the most keypoints in an image
views: null  # fixed views of a photo, whose features are cached; null: new ones every time
difficulty: 0.7  # a view's corners move inward by up to this share of half a side
max_degrees: 31.5  # the most that a view is rotated
photometric: true  # whether views also differ in light, blur, noise and compression
seed: 0  # chooses what is generated, alike for every seed of a run
