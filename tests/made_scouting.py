"""Dated photos for the tests of `trends`."""

import zlib
from datetime import date

import made


def week(folder, number, **classes):
    """So many photos of each class in `made.COLOURS`, dated by their names in that week of 2026."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in classes.items():
        for at in range(count):
            path = folder / f"IMG-{date.fromisocalendar(2026, number, 1 + at % 7):%Y%m%d}-{name}{at}.png"
            made.picture(made.COLOURS[name], zlib.crc32(f"{folder.name}/{path.name}".encode())).save(path)
    return folder


def answers(found):
    return {(row.place, row.week, row.label): row.answers for row in found.rows if row.answers}
