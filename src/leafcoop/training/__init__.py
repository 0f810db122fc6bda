"""Local SGD, with its batches and augmentation, and the search for its settings."""
