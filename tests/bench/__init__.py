"""Measures Weft beside UCX, libfabric and the machine's limits. See docs/performance.md."""
