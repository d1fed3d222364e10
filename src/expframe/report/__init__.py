"""Comparing runs: seeds are grouped, and differences are set against their noise."""
