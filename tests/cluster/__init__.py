"""A real Kubernetes without Docker or a registry, and the checks of the chart on it."""
