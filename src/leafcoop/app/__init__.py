"""`leafcoop app`: pages in a browser for a farm and for a hub, over the Python API."""
