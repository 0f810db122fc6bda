import re

import pytest

from leafcoop.data.text_files import read_toml
from leafcoop.errors import LeafcoopError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "policy.toml").write_bytes(text.encode())
        return read_toml(tmp_path / "policy.toml", 1000, "size = 1")

    return read


def test_odd_spaces_count_as_spaces_except_in_a_string(read):
    text = '\xa0budget\xa0=\u202f8\u200b # the farm\'s\rname\u3000= "a\xa0b"\r\n'
    assert read(text) == {"budget": 8, "name": "a\xa0b"}


def test_the_example_is_shown_only_where_the_mistake_is_not_known(read):
    for line, ending in (("budget = 8,5", "and no comma."), ("[budget", "A right line is: size = 1")):
        with pytest.raises(LeafcoopError, match=f"{ending}$"):
            read(line)


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("allow_photos = False", "true or false, in small letters"),
        ("allow_photos = no  # never", "true or false"),
        ("budget = 8,5", "a point in numbers"),
        ("budget = .5", "0.5"),
        ("budget =", "Give a value"),
        ("budget: 8", "Put = between"),
        ("unit = “farm”", "straight quotes"),
        ("unit = farm", "quotes around words"),
        ("brown spot = []", "quotes around the name"),
        ("mildiú = []", "quotes around the name"),
        ('blast = "a", "b"', "square brackets"),
        ("lesion = #ff0000", "Colours need quotes"),
        (r'encoders = ["C:\Users\x"]', "Windows path in single quotes"),
        ("format = 2", "Keep one"),
    ],
)
@pytest.mark.parametrize("ending", ["", "\nlast = 1\n"])
def test_a_mistake_is_named_with_its_line_and_its_cure(read, line, cure, ending):
    with pytest.raises(LeafcoopError, match=f"policy.toml.*line 2 reads {re.escape(repr(line))}.*{cure}"):
        read(f"format = 1\n{line}{ending}")
