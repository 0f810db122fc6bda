"""A farm's side of a networked run."""
