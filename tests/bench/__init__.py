"""Measures Weft beside UCX, libfabric and the machine's limits. README.md has the method."""
