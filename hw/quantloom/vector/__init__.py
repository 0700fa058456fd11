"""The vector unit: elementwise FP32 work, reductions, and narrowing for the core."""
