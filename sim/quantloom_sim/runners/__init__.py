"""Arrays in, simulated RTL, arrays out."""
