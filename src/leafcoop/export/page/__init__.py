"""The phone page: static files beside `model.onnx` that run it in a browser, with no connection."""

from leafcoop.export.page.files import PageExtra, holds_page, write_page

__all__ = ["PageExtra", "holds_page", "write_page"]
