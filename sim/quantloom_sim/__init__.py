"""Simulation, golden models and the command line of quantloom."""
