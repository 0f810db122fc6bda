"""The hub's side of phones: their records and uploads, their page and routes, and their part in a sum."""
