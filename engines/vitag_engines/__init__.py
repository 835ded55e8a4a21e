"""Arrays in, arrays out: the X-Translator, the Bhattacharyya cost, the track score and the shipped model."""

import os

# ONNX Runtime reports usage to its makers unless this is set before it is imported. Nothing leaves a pole unasked.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
