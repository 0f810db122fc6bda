"""Changes to a cleaned list, over later audits."""

import made

from leafcoop.auditing.edited_lists import replace_lists


def test_a_changed_row_goes_with_its_photo_and_a_list_that_goes_is_kept(tmp_path):
    files = sorted(path.as_posix() for path in made.farm(tmp_path / "north", ["rust"], 3).rglob("*.png"))
    rows, path = [[file, "rust", "train", ""] for file in files], tmp_path / "cleaned/north.csv"
    replace_lists(path.parent, {"north.csv": rows})
    path.write_bytes(path.read_bytes().replace(b'"rust"', b'"smut"', 2))
    replace_lists(path.parent, {"north.csv": rows[1:]})
    assert path.read_bytes().count(b'"smut"') == 1
    (note,) = replace_lists(path.parent, {})
    assert "could not be carried over" in note.message and not path.exists()
    assert (path.parent / "earlier/north-2.csv").read_bytes().count(b'"smut"') == 1
