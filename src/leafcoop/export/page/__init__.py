"""The phone page: static files beside `model.onnx` that run it in a browser, with no connection."""

from leafcoop.export.page.files import write_page

__all__ = ["write_page"]
