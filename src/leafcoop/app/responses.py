"""Answers that several pages give."""

from http import HTTPStatus
from pathlib import Path

from fastapi import HTTPException, Response
from pydantic_core import to_json

_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'self'"
)


def as_json(**values: object) -> Response:
    return Response(to_json(values, inf_nan_mode="null"), media_type="application/json")


def stored_file(path: Path) -> Response:
    """A report, which runs no script, or a table to save."""
    if not path.is_file():
        raise HTTPException(HTTPStatus.NOT_FOUND, "That has not been written yet.")
    if path.suffix == ".html":
        return Response(
            path.read_bytes(), media_type="text/html", headers={"Content-Security-Policy": _REPORT_POLICY}
        )
    saved = {"Content-Disposition": f'attachment; filename="{path.name}"'}
    return Response(path.read_bytes(), media_type="text/csv", headers=saved)
