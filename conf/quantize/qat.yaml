# Train on through the rounding to integers, and write ONNX.
mode: qat
