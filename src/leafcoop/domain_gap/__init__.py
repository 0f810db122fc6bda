"""The Discriminative Difficulty Distance between training farms and a test site. It starts in `run.py`."""
