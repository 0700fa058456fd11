"""Model files: reading, writing, converting and analysing them, and running them in llama.cpp."""
