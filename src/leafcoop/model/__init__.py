"""A trained model: its card and storage, its diagnoses and its scores."""
