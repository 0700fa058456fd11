"""Reading, writing and inspecting model files."""
