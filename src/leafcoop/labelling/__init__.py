"""Labelling a folder of photos: a person's decisions, and a model's guesses at the rest."""
