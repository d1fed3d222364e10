_target_: expframe.tasks.dense_matching.rendered.FlyingThings3D
task: dense_matching
name: flying_things
root: null  # holds frames_cleanpass/ and optical_flow/
render_pass: clean  # or final, both
camera: left  # or right, both
accept: null  # flaws to go on with, as an error names them
