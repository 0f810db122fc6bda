"""From pixels to features: an encoder's specification, its runtimes and the embedding cache."""
