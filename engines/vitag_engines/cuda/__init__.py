"""The GPU backend: TensorRT for the networks, and a CUDA kernel for the cost.

`tensorrt` and `pycuda` are imported only when a GPU is opened, so these modules load anywhere.
"""
