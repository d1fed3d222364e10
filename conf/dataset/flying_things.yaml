# FlyingThings3D.
_target_: expframe.tasks.dense_matching.rendered.FlyingThings3D
task: dense_matching
name: flying_things
root: null  # holds frames_cleanpass/ and optical_flow/
render_pass: clean  # which rendering to read: clean, final or both
camera: left  # which camera to read: left, right or both
accept: null  # flaws to go on with, as an error names them
