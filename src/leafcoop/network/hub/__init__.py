"""The coordinator's side of a networked run."""
