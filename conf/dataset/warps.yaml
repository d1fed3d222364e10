# Any photos, warped at random to give pairs with an exact flow.
_target_: expframe.tasks.dense_matching.warps.Warps
task: dense_matching
name: warps
root: null  # holds photos, or train/ and val/ with photos
size: 520  # the side of an image, in pixels
kinds: [homography, tps, affine_tps]  # the warps to draw from: homography, affine, tps (thin-plate spline), affine_tps
strength: 1.0  # at 1, corners move by up to a quarter of the frame's side
frame: 1.0  # the square that is warped, in sides of the sample
objects: 0.0  # the probability of a moving object
perturb: false  # small elastic changes in a few spots
fixed: false  # true: a training sample has the same warp in every epoch
pairs_per_photo: 1  # how many samples each photo makes in an epoch
seed: 0  # chooses what is generated, alike for every seed of a run
