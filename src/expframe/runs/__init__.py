"""The run folder and its files, readable without torch."""
