"""The phone page: static files beside `model.onnx` that run it in a browser, with no connection."""

from leafcoop.export.page.files import holds_page, write_page

__all__ = ["holds_page", "write_page"]
