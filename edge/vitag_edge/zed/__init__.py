"""The ZED 2, in a child process: its SDK can hang, holds the GIL and owns a CUDA context. No image leaves it."""

from vitag_edge.zed.supervisor import ZedCamera

__all__ = ["ZedCamera"]
