"""Reading ONNX files: each node becomes a layer, a constant or part of a recognised pattern."""
