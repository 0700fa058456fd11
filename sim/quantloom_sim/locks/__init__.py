"""The line lock's rigs, firmware, benchmarks and proofs."""
