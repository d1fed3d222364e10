"""`expframe analyze`: one model's errors, or two models' differences, sample by sample."""
