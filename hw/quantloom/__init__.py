"""Hardware generators for quantized neural networks."""
