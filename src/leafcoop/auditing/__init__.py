"""The audit: copies, doubtful labels and flawed photos. It starts in `run.py`."""
