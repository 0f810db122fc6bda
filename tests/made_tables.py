"""Files for tests of lists: empty photos, since a list's reader decodes none, and workbooks."""

import openpyxl


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def workbook(path, hidden=(), **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for number, row in enumerate(rows, 1):
            for at, given in enumerate(row, 1):
                value, style = given if isinstance(given, tuple) else (given, None)
                cell = sheet.cell(number, at, value)
                cell.number_format = style or cell.number_format
    book.save(path)
    return path
