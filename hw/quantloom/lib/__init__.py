"""What any unit builds with: pipelines, FIFOs, counters and small pieces of logic."""
