"""cocotb benches and drivers."""
