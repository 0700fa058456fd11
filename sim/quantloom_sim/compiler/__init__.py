"""A model's metadata in, a program for the npu out."""
