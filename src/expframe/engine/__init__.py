"""Trains and scores one stage. It knows no config: start reading at `trainer.py`."""
