"""Random kills of real gateways and clients under verified load."""
