"""Many runs as one: a grid or a search, on this machine or on Slurm."""
