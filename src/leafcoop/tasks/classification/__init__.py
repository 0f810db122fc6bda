"""A class for each photo."""
