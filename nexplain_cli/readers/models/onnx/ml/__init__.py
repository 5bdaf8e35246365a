"""What skl2onnx writes: a table's columns and levels, the ai.onnx.ml operators, and classifiers."""
