_target_: expframe.tasks.sparse_matching.homographies.Homographies
task: sparse_matching
name: homographies
root: null  # holds photos, or train/ and val/ with photos
size: [480, 640]  # of a view, which is upright if its photo is
keypoints: 512
views: null  # fixed views of a photo, whose features are cached; null: new ones every time
difficulty: 0.7
max_degrees: 31.5
photometric: true
seed: 0
