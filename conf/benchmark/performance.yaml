mode: performance
seeds: 10  # repeats are cheap, and timings are noisy
