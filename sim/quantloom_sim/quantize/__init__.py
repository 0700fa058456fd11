"""From floats to few bits: activations, `convert` and `analyze`."""
