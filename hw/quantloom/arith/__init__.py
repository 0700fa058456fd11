"""Exact arithmetic: terms, their alignment and sum, rounding, and float operations."""
