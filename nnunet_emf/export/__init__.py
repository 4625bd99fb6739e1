"""A results folder as one ONNX file."""
