"""What a device can do, and the means of using it: compiling, CUDA graphs, overlapped copies."""
