"""Using a trained model: in this process, as ONNX, or in the process beside the API."""
