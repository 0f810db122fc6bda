"""Secure aggregation, distributed differential privacy and its accounting, the same for every method."""
