"""A model in the field: one ONNX file, and what runs it without PyTorch."""

import os

# ONNX Runtime reports to its makers unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
