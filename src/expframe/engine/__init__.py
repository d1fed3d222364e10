"""What runs inside a rank: the loop, evaluation, checkpoints and parallel layouts."""
