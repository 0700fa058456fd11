"""Finding and running outside programs, and the build cache."""
