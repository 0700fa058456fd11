"""`gemm`, `decode` and `matmul`: arrays in, checked arrays out."""
