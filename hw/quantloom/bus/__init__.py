"""AXI: a master's reader and writer, and a file of registers."""
