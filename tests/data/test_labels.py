import itertools
import tomllib
import unicodedata

import pytest

from leafcoop.data.labels import Labels, likely_same, name_key, read_labels
from leafcoop.errors import LeafcoopError


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "labels.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path)

    return read


@pytest.mark.parametrize(
    "names",
    [
        ["Brown spot", "BrownSpot", "brown_spot", " BROWN-SPOT. ", "brown\u00a0spot"],
        ["mildiú", unicodedata.normalize("NFD", "MILDIÚ")],
        ["yaprak yanıklığı", "YAPRAK YANIKLIĞI"],
        ["grade 1.5", "Grade_1_5"],
    ],
)
def test_spellings_share_a_key(names):
    assert len(set(map(name_key, names))) == 1


@pytest.mark.parametrize(
    "names",
    [
        ["कल", "काल", "कील"],
        ["ข้าว", "ขาว"],
        ["?", "!", "🍅", "🥔", "🍅 leaf", "🥔 leaf"],
        ["grade 1.5", "grade 15"],
        ["rust +", "rust ++", "<5%", ">5%"],
    ],
)
def test_different_names_keep_different_keys(names):
    assert len(set(map(name_key, names))) == len(names)


def test_labels_survive_json_after_use():
    labels = Labels(classes={"Tungro": (), "blast": ("LeafBlast",)}, ignore=("Other",))
    assert labels.names == ("blast", "Tungro")
    assert [labels.resolve(name) for name in ("leaf_blast", "hispa")] == ["blast", None]
    assert labels.ignores("OTHER")
    assert Labels.model_validate_json(labels.model_dump_json()) == labels


def test_covering_adds_one_class_a_key_whatever_the_order():
    labels = Labels(classes={"blast": ("LeafBlast",)}, ignore=("other",))
    for found in itertools.permutations(["BrownSpot", "Brown spot", "brown_spot", "leaf blast", "Other"]):
        assert labels.covering(found).names == ("blast", "Brown spot")


def test_merging_keeps_the_models_class_names():
    model = Labels(classes={"Apple___healthy": (), "Black_rot": ()}, ignore=("scab", "misc"))
    merged = model.merged(
        Labels(classes={"Apple leaf": ("apple healthy",), "Scab": ()}, ignore=("Black rot",))
    )
    assert merged.names == ("Apple___healthy", "Black_rot", "Scab")
    assert merged.resolve("apple_leaf") == "Apple___healthy"
    assert [merged.ignores(name) for name in ("Black_rot", "misc", "scab")] == [True, True, False]


def test_merging_refuses_to_join_two_learnt_classes():
    with pytest.raises(LeafcoopError, match="joins 'LeafBlast' and 'blast'"):
        Labels().covering(["blast", "LeafBlast"]).merged(Labels(classes={"blast": ("LeafBlast",)}))


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffignore = ["misc"]\r\n[labels]\r\nblast = ["LeafBlast"]\r\n',
        'Ignore = "misc"\n[Labels]\nblast = "LeafBlast"',
        '[labels]\nblast = ["LeafBlast"]\nignore = ["misc"]',
        '[labels]\nblast = ["LeafBlast"]\n[masks]\nignore = ["misc"]',
    ],
)
def test_a_labels_file_is_read_as_people_type_it(read, text):
    assert read(text) == Labels(classes={"blast": ("LeafBlast",)}, ignore=("misc",))


def test_a_text_with_commas_stands_for_itself_and_for_its_own_parts(read):
    labels = read(
        'ignore = "misc; other"\n[labels]\nblast = "LeafBlast, BLB"\n'
        'well = "Pepper, healthy"\nill = "Pepper, spot"\nmaize = ["Corn, sweet"]'
    )
    names = ("LeafBlast", "BLB", "Pepper, spot", "Pepper", "Corn")
    assert [labels.resolve(name) for name in names] == ["blast", "blast", "ill", None, None]
    assert labels.ignores("other")


def test_numbered_folders_can_be_named(read):
    assert read("[labels]\nblast = [0]").resolve("0") == "blast"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[labels]\na = ["x y"]\nb = ["X_Y"]', "'X_Y' is under both 'a' and 'b'"),
        ("[labels]\nblast = []\nBlast = []", "under both"),
        ('ignore = ["x"]\n[labels]\na = ["x"]', "both ignored"),
        ("[classes]\na = []", "'classes' is not part"),
        ("blast = []", r"below a line that says \[labels\]"),
        ('labels = ["a"]', "on a line of its own"),
        ("[labels]\nP.infestans = []", "needs quotes"),
        ("[labels]\na = true", "needs a list"),
        ('[labels]\n"" = []', "empty name"),
        ("[labels]\nbrown spot = []", "line 2"),
        ("[labels]\n".encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 1_000_001, "1 MB", id="too large"),
    ],
)
def test_a_bad_labels_file_is_named_with_its_fault(read, content, message):
    with pytest.raises(LeafcoopError, match=f"labels.toml.*{message}"):
        read(content)


def test_a_missing_labels_file_is_named(tmp_path):
    with pytest.raises(LeafcoopError, match=r"gone\.toml: no such file"):
        read_labels(tmp_path / "gone.toml")


def test_the_suggested_lines_join_the_names(read):
    farms = {
        "north": ["blast", "Bacterial leaf blight", 'grey "mold"'],
        "south": ["LeafBlast", "Bacterialblight", "grey mould"],
        "east": ["Blast disease", "hispa"],
    }
    lines = [problem.message.splitlines()[-1] for problem in likely_same(farms)]
    assert lines[0] == 'blast = ["LeafBlast", "Blast disease"]'
    assert tomllib.loads(lines[2]) == {"Bacterialblight": ["Bacterial leaf blight"]}
    labels = read("\n".join(["[labels]", *lines]))
    assert len(labels.covering(itertools.chain(*farms.values())).names) == 4


def test_names_that_one_farm_holds_both_of_are_meant_to_differ():
    assert likely_same({"north": ["blast", "leaf blast"], "south": ["LeafBlast"]}) == []


def test_related_classes_are_not_taken_for_one():
    names = [
        *("Tomato leaf", "Tomato leaf late blight", "Potato leaf late blight", "Tomato Early blight leaf"),
        *("Bell_pepper leaf", "Bell_pepper leaf spot", "healthy", "unhealthy", "stage 1", "stage 11"),
        *("symptomatic", "asymptomatic", "Potato virus X", "Potato virus Y", "leaf", "plant"),
    ]
    assert likely_same({name: [name] for name in names}) == []


def test_plantdocs_classes_raise_no_warning_however_they_are_spread(real_data):
    assert likely_same({path.name: [path.name] for path in (real_data / "plantdoc/train").iterdir()}) == []


def test_a_number_in_front_of_a_name_does_not_hide_its_likeness():
    [advice] = likely_same({"north": ["1. Healthy", "2 mg"], "south": ["healthy", "3 mg"]})
    assert advice.message.endswith('healthy = ["1. Healthy"]')
