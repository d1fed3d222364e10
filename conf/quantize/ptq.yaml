# Calibrate the trained model to integers, and write it as ONNX.
mode: ptq
