"""Quantisation and ONNX, for a model alone: nothing here knows of runs or ranks."""
