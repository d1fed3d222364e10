# Measure speed and memory, and gate them if there is a baseline.
mode: performance
seeds: 10  # repeats are cheap, and timings are noisy
