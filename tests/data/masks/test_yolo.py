import made_outlines as made
import pytest
from made_outlines import box, covered, masks, problems, splits, write, yolo_line

from leafcoop.data.folders import read_farm
from leafcoop.errors import LeafcoopError

SPOT = box(8, 6, 16, 12)
LINE = yolo_line(1, SPOT)
NAMES = "names: [leaf, rust]\n"


def farm(folder, *stems, line=LINE, settings=NAMES):
    """A * in a stem stands for images, and for labels."""
    for stem in stems:
        made.photos(folder, stem.replace("*", "images") + ".jpg")
        write(folder / (stem.replace("*", "labels") + ".txt"), line)
    if settings:
        write(folder / "data.yaml", settings)
    return folder


def is_spot(folder, name="rust"):
    return ((masks(folder)["a.jpg"] == name) == covered(SPOT)).all()


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("data.yaml", "nc: 2\nnames: ['leaf', 'rust']", "rust"),
        ("data.yaml", "names:\r\n  1: brown spot\r\n  0: leaf\r\n", "brown spot"),
        ("coffee.yml", "names:\n- yes\n- no", "no"),
        ("classes.txt", "\ufeffleaf\r\nrust\r\n\r\n", "rust"),
        ("labels/classes.txt", "0: leaf\n1: rust", "rust"),
        ("obj.names", "leaf\nrust", "rust"),
        ("data.yaml", "nc: 2", "class 1"),
    ],
)
def test_the_classes_take_their_names_from_the_set(tmp_path, file, text, name):
    write(farm(tmp_path, "*/a", settings=None) / file, text)
    assert is_spot(tmp_path, name)
    assert list(problems(tmp_path)) == (["unnamed_classes"] if name == "class 1" else [])


@pytest.mark.parametrize("pattern", ["{}/*/a", "*/{}/a", "{}_*/a", "{}/a"])
@pytest.mark.parametrize(
    "settings", [None, NAMES, NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images"]
)
def test_valid_is_held_out_in_each_layout(tmp_path, pattern, settings):
    farm(tmp_path, pattern.format("train"), pattern.format("valid"), settings=settings)
    write(tmp_path / "classes.txt", "leaf\nrust")
    assert (list(splits(tmp_path).values()), problems(tmp_path)) == (["train", "val"], {})
    assert is_spot(tmp_path)


def test_the_labels_folder_may_have_any_name(tmp_path):
    (farm(tmp_path, "*/a", settings=None) / "labels").rename(tmp_path / "yolo")
    assert is_spot(tmp_path, "class 1")


def test_a_models_predictions_beside_the_set_are_not_trained_on(tmp_path):
    farm(tmp_path, "train/*/a", "runs/segment/predict/b", settings=NAMES + "train: train/images")
    assert (list(splits(tmp_path)), problems(tmp_path)) == (
        ["train/images/a.jpg"],
        {"outside_sets": ["b.jpg"]},
    )


def test_a_split_given_as_the_farm_finds_the_names_above_it(tmp_path):
    assert is_spot(farm(tmp_path, "valid/*/a") / "valid")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("train: D:\\sets\\images\\may\nval: [images/june]", {"may": "train", "june": "val"}),
        ("train: images\nval: held.txt", {"may": "train", "june": "val", "july": "train"}),
        ("train: images\nval: images", {"may": "train", "june": "train", "july": "train"}),
    ],
)
def test_the_settings_say_which_photos_are_in_which_split(tmp_path, lines, expected):
    farm(tmp_path, "*/may/a", "*/june/a", "*/july/a", settings=NAMES + lines)
    write(tmp_path / "held.txt", "./images/june/a.jpg\n\n")
    assert {name.split("/")[1]: split for name, split in splits(tmp_path).items()} == expected
    assert ("outside_sets" in problems(tmp_path)) == ("july" not in expected)


def test_a_missing_val_folder_is_remarked_on(tmp_path):
    farm(tmp_path, "*/a", settings=NAMES + "train: images\nval: valid/images")
    assert (splits(tmp_path), list(problems(tmp_path))) == ({"images/a.jpg": "train"}, ["missing_split"])


def test_no_lines_mean_background_and_a_box_is_no_outline(tmp_path):
    farm(tmp_path, "train/*/a")
    farm(tmp_path, "train/*/empty", line="")
    farm(tmp_path, "train/*/box", line=f"{LINE}\n1 0.5 0.5 0.2 0.2")
    farm(tmp_path, "train/*/bad", line="7" + LINE[1:])
    made.photos(tmp_path, "train/images/missing.jpg", "test/images/unlabelled.jpg")
    write(tmp_path / "train/labels/gone.txt", LINE)
    assert {name: {*mask.ravel()} for name, mask in masks(tmp_path).items()} == {
        "a.jpg": {"background", "rust"},
        "empty.jpg": {"background"},
        "missing.jpg": {"background"},
    }
    assert problems(tmp_path) == {
        "bad_mask": ["bad.txt"],
        "no_outlines": ["empty.jpg", "missing.jpg"],
        "missing_mask": ["unlabelled.jpg", "bad.jpg"],
        "missing_listed": ["gone.txt"],
        "boxes_only": ["box.jpg"],
    }


@pytest.mark.parametrize(
    "line",
    [f"\ufeff{LINE} \r\n\r\n", "1.0" + LINE[1:], *(LINE.replace(*each) for each in (".,", " \t", " ,"))],
)
def test_a_line_may_be_spelt_in_other_ways(tmp_path, line):
    assert is_spot(farm(tmp_path, "a", line=line))


def test_numpys_way_of_writing_numbers_is_read(tmp_path):
    line = " ".join(f"{float(number):.18e}" for number in LINE.split())
    assert is_spot(farm(tmp_path, "may/a", "june/b", line=line))


def test_label_studios_prefix_on_a_label_file_is_passed_over(tmp_path):
    (farm(tmp_path, "*/a") / "labels/a.txt").rename(tmp_path / "labels/0a1b2c3d-a.txt")
    assert is_spot(tmp_path)


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        ("1 0.5 0.5 0.2 0.2", NAMES, "holds only boxes"),
        ("1 8 6 16 6 16 12", NAMES, r"a\.txt, line 1: give each corner as shares"),
        (f"\n{LINE} 0.9", NAMES, "line 2: 9 numbers follow"),
        ("rust" + LINE[1:], NAMES, "is not a class's number"),
        (LINE, "names: [leaf]", "no class has the number 1"),
        (LINE, "nc: 3\n" + NAMES, "nc: 3 but 2 names"),
        (LINE, "names: [leaf, rust", r"data\.yaml is not valid YAML .*line 1"),
        (LINE, "names: leaf rust", "does not list the classes"),
        (LINE, NAMES + "kpt_shape: [2, 2]", "key points"),
    ],
)
def test_a_faulty_set_gives_the_cause(tmp_path, line, settings, message):
    with pytest.raises(LeafcoopError, match=message):
        read_farm(farm(tmp_path, "train/*/a", line=line, settings=settings))
