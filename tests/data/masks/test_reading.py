import made_masks
import numpy as np
import pytest
from made_masks import CLASSES, LABELS, MASK_COLOURS
from PIL import Image, ImageFilter

from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, read_labels
from leafcoop.data.masks import IGNORED, UnreadableMask, mask_colours, mask_labels, read_mask
from leafcoop.data.pictures import decode
from leafcoop.errors import LeafcoopError

PHOTO, TRUTH = made_masks.leaf(0)
INDICES = "[masks]\nbackground = 0\nleaf = 1\nlesion = 2\n"
VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [64] * 3 * 252 + [224, 224, 192]


def farm(folder, *masks, labels=None, legend="labels.toml", suffix="png"):
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number, mask in enumerate(masks):
        PHOTO.save(folder / f"images/{number}.jpg")
        image = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        image.save(folder / f"masks/{number}.{suffix}")
    if labels:
        (folder / legend).write_bytes(labels.encode())
    return read_farm(folder)


def read(*farms, given=None):
    """The classes, and each farm's first mask with its pixels as class names."""
    labels = mask_labels(farms, given or Labels())
    names = np.array([*labels.names, *["-"] * (256 - len(labels.names))])
    return labels.names, *(names[read_mask(each.photos[0], labels, labels.names).labels] for each in farms)


def add_prefix(*names):
    return np.array(names)[TRUTH]


def palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).astype(np.uint8).tobytes())
    return image


def greys(*values):
    return np.array(values, np.uint8)[TRUTH]


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        (TRUTH, INDICES),
        (TRUTH, "[masks]\nleaf = 1\nlesion = 2"),
        (np.dstack([TRUTH] * 3), INDICES),
        (TRUTH.astype(np.uint16) * 300, "[masks]\nleaf = 300\nlesion = 600"),
        (greys(0, 128, 255), "[masks]\nleaf = 128\nlesion = 255"),
        (palette(TRUTH, VOC_PALETTE), INDICES),
        (palette(TRUTH, [0] * 9), INDICES),
        (palette(2 - TRUTH, MASK_COLOURS[::-1]), LABELS),
        (MASK_COLOURS[TRUTH], LABELS),
        (MASK_COLOURS[TRUTH], '[Masks]\nleaf = "00B000"\nlesion = ["#F00", "#0000ff"]'),
        (np.array([(9, 9, 9, 0), (0, 176, 0, 255), (255, 0, 0, 128)], np.uint8)[TRUTH], LABELS),
    ],
)
def test_index_palette_and_colour_masks_give_the_same_classes(tmp_path, mask, labels):
    classes, pixels = read(farm(tmp_path, mask, labels=labels))
    assert classes == CLASSES
    assert (pixels == add_prefix(*CLASSES)).all()


@pytest.mark.parametrize(
    ("legend", "text", "mask"),
    [
        ("class_names.txt", "__ignore__\r\n_background_\r\nleaf\r\nlesion", palette(TRUTH, VOC_PALETTE)),
        ("labelmap.txt", "# a\nbackground:0,0,0::\nlesion:255,0,0::\nleaf:0,176,0::", MASK_COLOURS[TRUTH]),
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, leaf\n2, lesion", TRUTH),
        ("_classes.csv", '\ufeffValue;Class\r\n"2";"lesion"\r\n;\r\n0;background;\r\n1;leaf', TRUTH),
        ("_classes.csv", "Class,Value,Note\n\xa0background,0.0,\nleaf,1.0,ok\nlesion,2.0,ok", TRUTH),
    ],
)
def test_an_annotation_tools_list_names_the_values(tmp_path, legend, text, mask):
    north = farm(tmp_path, mask, labels=text, legend=legend)
    assert north.problems == ()
    assert (read(north)[1] == add_prefix(*CLASSES)).all()


@pytest.mark.parametrize("line", ["leaf:0;176;0::", "leaf:0,176::", "leaf"])
def test_a_faulty_line_of_colours_is_not_taken_for_a_name(tmp_path, line):
    with pytest.raises(LeafcoopError, match=rf"labelmap\.txt: '{line}' is not of the form"):
        farm(tmp_path, TRUTH, labels=f"background:0,0,0::\n{line}", legend="labelmap.txt")


def test_a_list_that_gives_zero_to_a_class_is_remarked_on(tmp_path):
    north = farm(tmp_path, TRUTH, labels="leaf\nlesion", legend="classes.txt")
    assert [problem.kind for problem in north.problems] == ["no_background"]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (TRUTH, ("background", "class 1", "class 2")),
        (greys(0, 1, 255), ("background", "class 1", "-")),
        (greys(0, 255, 128), ("background", "class 255", "class 128")),
        (greys(0, 0, 255), ("background", "background", "foreground")),
        (TRUTH == 2, ("background", "background", "foreground")),
        (MASK_COLOURS[TRUTH], ("background", "colour 00b000", "colour ff0000")),
        (palette(greys(0, 1, 255), VOC_PALETTE), ("background", "colour 800000", "-")),
    ],
)
def test_values_that_nothing_names_become_classes(tmp_path, mask, expected):
    classes, pixels = read(farm(tmp_path, mask))
    assert {*classes} == {*expected} - {"-"}
    assert (pixels == add_prefix(*expected)).all()


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        (greys(0, 1, 255), INDICES),
        (greys(0, 1, 9), INDICES + "ignore = 9"),
        (MASK_COLOURS[TRUTH], '[masks]\nleaf = "#00b000"\nignore = "#ff0000"'),
        (TRUTH, 'ignore = ["lesion"]\n' + INDICES),
    ],
)
def test_ignored_pixels_are_in_no_class(tmp_path, mask, labels):
    assert (read(farm(tmp_path, mask, labels=labels))[1] == add_prefix("background", "leaf", "-")).all()


def test_farms_may_use_one_value_for_different_classes(tmp_path):
    north = farm(tmp_path / "north", TRUTH, labels=INDICES)
    south = farm(tmp_path / "south", greys(0, 2, 1), labels="[masks]\nSpot = 1\nLEAF = 2")
    classes, *masks = read(north, south, given=Labels(classes={"lesion": ("spot",)}))
    assert classes == CLASSES
    assert all((mask == add_prefix(*CLASSES)).all() for mask in masks)


def test_white_is_not_guessed_beside_a_farm_with_more_classes(tmp_path):
    north, empty = farm(tmp_path / "north", TRUTH == 2), farm(tmp_path / "empty", TRUTH > 2)
    assert read(north, empty)[0] == ("background", "foreground")
    with pytest.raises(LeafcoopError, match="north are black and white"):
        read(north, farm(tmp_path / "south", TRUTH, labels=INDICES))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("labels", [None, "[masks]\nforeground = 255"])
def test_a_smoothed_black_and_white_mask_is_sharpened(tmp_path, suffix, labels):
    soft = Image.fromarray(greys(0, 255, 255)).filter(ImageFilter.GaussianBlur(0.7)).convert("RGB")
    classes, pixels = read(farm(tmp_path, soft, labels=labels, suffix=suffix))
    assert classes == ("background", "foreground")
    assert ((pixels == "foreground") == (TRUTH > 0)).mean() > 0.995


@pytest.mark.parametrize(
    ("mask", "labels", "suffix", "message"),
    [
        (TRUTH[:24, :32], INDICES, "png", "the mask is 32 x 24 but its photo is 64 x 48"),
        (greys(0, 1, 7), INDICES, "png", "unknown index 7"),
        (greys(0, 255, 128), "[masks]\nleaf = 255", "png", "unknown index 128"),
        (MASK_COLOURS[TRUTH] // 2, LABELS, "png", "unknown colour #005800, #7f0000"),
        (palette(TRUTH * 0, [0, 0, 255]), LABELS, "png", "unknown colour #0000ff"),
        (np.array(PHOTO), LABELS, "png", "no smoothing"),
        (TRUTH, INDICES, "jpg", "export it as PNG"),
        (MASK_COLOURS[TRUTH], LABELS, "jpg", "export it as PNG"),
        (np.array([(0, 0, 0), (255,) * 3, (0, 0, 255)], np.uint8)[TRUTH], LABELS, "jpg", "export it as PNG"),
        (TRUTH / np.float32(2), INDICES, "tif", "not whole numbers"),
    ],
)
def test_a_mask_that_cannot_be_used_gives_the_cause(tmp_path, mask, labels, suffix, message):
    with pytest.raises(UnreadableMask, match=message):
        read(farm(tmp_path, mask, labels=labels, suffix=suffix))


@pytest.mark.parametrize("name", ["masks/0.png", "images/0.jpg"])
@pytest.mark.parametrize("length", [0, 60])
def test_a_damaged_file_loses_only_its_own_photo(tmp_path, name, length):
    north = farm(tmp_path, TRUTH, TRUTH)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    labels = mask_labels([north], Labels())
    with pytest.raises(UnreadableMask, match=r"empty|damaged"):
        read_mask(north.photos[0], labels, labels.names)
    assert (read_mask(north.photos[1], labels, labels.names).labels == TRUTH).all()


def test_too_many_values_are_refused_by_name(tmp_path):
    with pytest.raises(LeafcoopError, match=r"0\.png, the masks hold more than 64 values"):
        read(farm(tmp_path, np.indices(TRUTH.shape).sum(0).astype(np.uint8)))


def turned_farm(folder, orientation, suffix):
    """A photo in the mask's own colours, so that the two can be compared once upright."""
    farm(folder, TRUTH, labels=INDICES)
    (folder / "images/0.jpg").unlink()
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = folder / f"images/0.{suffix}"
    Image.fromarray(MASK_COLOURS[TRUTH]).save(path, exif=exif.tobytes(), quality=95)
    shown = np.array(decode(path.read_bytes()), int)
    return exif, np.abs(shown[:, :, None] - MASK_COLOURS).sum(3).argmin(2).astype(np.uint8)


def agreement(folder, shown):
    return (read(read_farm(folder))[1] == np.array(CLASSES)[shown]).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_turns_with_its_photo(tmp_path, orientation, suffix):
    exif, shown = turned_farm(tmp_path, orientation, suffix)
    assert agreement(tmp_path, shown) > 0.99
    Image.fromarray(TRUTH).save(tmp_path / "masks/0.png", exif=exif)
    assert agreement(tmp_path, shown) > 0.99


@pytest.mark.parametrize(("orientation", "suffix"), [(6, "jpg"), (8, "png"), (6, "heic"), (3, "heic")])
def test_a_mask_drawn_on_the_upright_photo_is_not_turned_again(tmp_path, orientation, suffix):
    _, shown = turned_farm(tmp_path, orientation, suffix)
    Image.fromarray(shown).save(tmp_path / "masks/0.png")
    assert agreement(tmp_path, shown) == 1


def test_a_class_that_the_model_lacks_is_not_scored(tmp_path):
    north = farm(tmp_path, TRUTH, labels=INDICES)
    mask = read_mask(north.photos[0], mask_labels([north], Labels()), ["leaf", "background"])
    assert (mask.labels == np.array([1, 0, IGNORED])[TRUTH]).all()


def test_a_mask_in_the_colours_that_are_drawn_reads_back(tmp_path):
    labels = Labels(masks={"background": 0, "leaf": 1, "lesion": "#ff0000"})
    colours = mask_colours(labels, CLASSES)
    assert colours[::2] == [(0, 0, 0), (255, 0, 0)]
    assert (read(farm(tmp_path, palette(TRUTH, colours)), given=labels)[1] == add_prefix(*CLASSES)).all()


def test_mask_values_survive_json_and_leave_other_labels_as_they_were():
    labels = Labels(masks={"leaf": (1, "#00B000"), "weed": "#000100"}, mask_ignore=(9,))
    assert Labels.model_validate_json(labels.model_dump_json()) == labels
    assert Labels(classes={"rust": ()}).model_dump().keys() == {"classes", "ignore"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lesion = #ff0000", "Colours need quotes"),
        ('lesion = "red"', "needs a colour"),
        ("lesion = -1", "needs a colour"),
        ("lesion = [255, 0, 0]", 'Write the colour as "#ff0000"'),
        ('lesion = 1\nleaf = "#010101"', "given to both 'lesion' and 'leaf'"),
        ("lesion = 1\nignore = 1", "given to both 'ignore' and 'lesion'"),
    ],
)
def test_a_faulty_masks_table_is_named_with_the_cure(tmp_path, line, message):
    (tmp_path / "labels.toml").write_text(f"[masks]\n{line}")
    with pytest.raises(LeafcoopError, match=rf"labels\.toml.*{message}"):
        read_labels(tmp_path / "labels.toml")


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("coffee/val", CLASSES),
        ("cwfid", ("background", "crop", "weed")),
        ("shadows", ("background", "foreground")),
    ],
)
def test_every_real_mask_is_read_at_its_photos_size(real_data, name, classes):
    real = read_farm(real_data / name)
    labels, found = mask_labels([real], Labels()), set()
    assert (labels.names, real.problems) == (classes, ())
    for photo in real.photos:
        mask = read_mask(photo, labels, classes).labels
        assert mask.shape[::-1] == decode(photo.path.read_bytes()).size
        found.update(np.flatnonzero(np.bincount(mask.ravel())))
    assert found == {*range(len(classes))}
