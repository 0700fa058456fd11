"""numpy models of every unit. They share no code with the hardware."""
