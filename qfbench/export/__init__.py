"""A fitted forest or network as one ONNX file. Only `writing` may be imported without the extra."""
