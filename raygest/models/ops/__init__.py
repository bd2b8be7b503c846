"""Layers and kernels that networks are built from."""
