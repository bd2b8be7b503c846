"""A trained model in use: on files, on streams and as ONNX. Nothing here needs Ray."""
