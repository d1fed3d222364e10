"""Starts and watches the ranks of a run and the jobs of a sweep."""
