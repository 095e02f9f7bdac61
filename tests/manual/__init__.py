"""Generates docs/reference from the product's own definitions, and checks links to the manual."""
