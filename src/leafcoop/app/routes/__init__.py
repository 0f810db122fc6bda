"""A file for each page. `static/` has its script under the same name."""
