# MPI Sintel.
_target_: expframe.tasks.dense_matching.rendered.Sintel
task: dense_matching
name: sintel
root: null  # holds training/
render_pass: clean  # which rendering to read: clean, final or both
accept: null  # flaws to go on with, as an error names them
