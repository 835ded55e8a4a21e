"""The ONNX graphs as TensorRT engines."""
