"""Phones in a sum: the hub holds a masked upload, and a sponsor the mask. docs/phones.md has the scheme."""
