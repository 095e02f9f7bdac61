"""Checks and benchmarks between two real nodes."""
