"""A saved model as ONNX or SQL, checked against `predict` before it is written."""
