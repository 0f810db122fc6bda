import base64
import csv
import io
import json
import re
import shutil
from pathlib import Path

import made
import made_masks
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import leafcoop
from leafcoop.auditing.run import _file_names
from leafcoop.data.folders import read_farm


def picture(kind, seed, corners=None):
    """Sharp, and with detail at every scale."""
    grain = np.random.default_rng(seed).normal(0, 12, (96, 128, 1))
    pixels = np.asarray(made.picture(made.COLOURS[kind], seed, (128, 96))) + grain
    if corners is not None:
        for rows in (slice(16), slice(-16, None)):
            pixels[rows, :20] = pixels[rows, -20:] = corners + grain[rows, :20]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    return str(path)


def farm(folder, classes=("rust", "healthy"), each=10, first=0, corners=lambda kind, seed: None):
    kinds = classes if isinstance(classes, dict) else {name: name for name in classes}
    for at, (name, kind) in enumerate(kinds.items()):
        for number in range(each):
            seed = first + 100 * at + number
            save(folder / name / f"{number}.png", picture(kind, seed, corners(kind, seed)))
    return folder


def found(result, kind):
    return [sorted(problem.paths) for problem in result.problems if problem.kind == kind]


def listed(path):
    return {(str(photo.path), photo.label, photo.split) for photo in read_farm(path).photos}


@pytest.fixture
def audit(tiny_encoder, tmp_path):
    return lambda *folders, **more: leafcoop.audit(
        folders, **{"encoder": tiny_encoder, "out": tmp_path / "out", **more}
    )


def test_good_photos_have_no_problems(audit, tmp_path):
    def grey(kind, seed):
        return np.random.default_rng(seed).integers(90, 160)

    result = audit(farm(tmp_path / "north", corners=grey))
    assert (result.files, result.photographs, result.copies, result.problems) == (20, 20, [], [])
    assert listed(result.lists["north"]) == listed(tmp_path / "north")
    assert "No problems were found" in Path(result.page).read_text()


def test_crops_and_changes_of_light_are_copies_and_the_whole_is_kept(audit, tmp_path):
    north = farm(tmp_path / "north")
    crop = save(north / "rust/a.png", picture("rust", 0).crop((20, 6, 122, 84)).resize((256, 192)))
    darker = ImageEnhance.Brightness(picture("rust", 1)).enhance(0.6).rotate(90, expand=True)
    darker = save(north / "rust/b.jpg", darker)
    result = audit(north)
    assert result.copies == [[f"{north}/rust/0.png", crop], [f"{north}/rust/1.png", darker]]
    assert (result.files, result.photographs, result.left_out) == (22, 20, {"copy": [crop, darker]})


def test_a_farm_inside_another_is_named_and_gets_no_list(audit, tmp_path):
    north, south = farm(tmp_path / "north"), farm(tmp_path / "south", each=4)
    east = farm(tmp_path / "east", each=3, first=8)
    result = audit(south, north, east)
    assert [result.farms[name].contained_in for name in ("north", "south", "east")] == [[], ["north"], []]
    assert result.farms["north"].shared == {"south": 8, "east": 4}
    assert {name: each.kept for name, each in result.farms.items()} == {"south": 0, "north": 20, "east": 2}
    assert [len(paths) for paths in found(result, "farm_contained") + found(result, "in_two_farms")] == [
        16,
        8,
    ]
    assert sorted(result.lists) == ["east", "north"]


def test_of_two_equal_farms_the_one_to_leave_out_is_the_one_without_a_list(audit, tmp_path):
    result = audit(farm(tmp_path / "south", each=2), farm(tmp_path / "north", each=2))
    assert list(result.lists) == ["south"]
    assert [p.message[-16:] for p in result.problems if p.kind == "farm_contained"] == ["Leave north out."]


@pytest.mark.parametrize("given", [["north"], ["north/train", "north/test"]])
def test_a_photograph_in_two_splits_stays_held_out(audit, tmp_path, given):
    north = tmp_path / "north"
    farm(north / "train"), farm(north / "test", each=1, first=50)
    leak = save(north / "test/rust/leak.jpg", picture("rust", 3).transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    result = audit(*(tmp_path / each for each in given))
    original = f"{north}/train/rust/3.png"
    assert found(result, "in_two_splits") == [[leak, original]]
    assert listed(result.lists["north"]) == listed(north) - {(original, "rust", "train")}


def test_two_views_of_one_scene_are_two_photographs_and_only_the_held_out_one_is_listed(audit, tmp_path):
    north = tmp_path / "north"
    farm(north / "train")
    one = save(north / "train/mildew/a.png", picture("mildew", 7).crop((0, 0, 84, 96)))
    other = save(north / "test/mildew/b.png", picture("mildew", 7).crop((44, 0, 128, 96)))
    result = audit(north)
    assert (result.copies, found(result, "same_scene")) == ([], [[other, one]])
    assert (found(result, "in_two_splits"), result.left_out) == ([[other, one]], {"same_scene": [one]})


def test_two_views_of_one_scene_under_two_labels_are_both_left_out(audit, tmp_path):
    one = save(tmp_path / "north/mildew/a.png", picture("mildew", 7).crop((0, 0, 84, 96)))
    other = save(tmp_path / "north/rust/b.png", picture("mildew", 7).crop((44, 0, 128, 96)))
    result = audit(tmp_path / "north")
    assert found(result, "in_two_classes") == [[one, other]] == [result.left_out["in_two_classes"]]


def test_a_photograph_under_two_labels_is_left_out_and_a_wrong_label_is_noted(audit, tmp_path):
    north = farm(tmp_path / "north", each=15)
    twice = [str(shutil.copy(north / "rust/0.png", north / "healthy/twice.png")), f"{north}/rust/0.png"]
    wrong = save(north / "healthy/wrong.png", picture("rust", 77))
    result = audit(north)
    assert found(result, "in_two_classes") == [twice] == [result.left_out["in_two_classes"]]
    assert {(each.path, each.suggested) for each in result.suspects} == {(wrong, "rust"), (twice[0], "rust")}
    with Path(result.lists["north"]).open(encoding="utf-8-sig") as file:
        notes = {row["file"]: row["note"] for row in csv.DictReader(file) if row["note"]}
    assert notes == {wrong: "check the label: looks like rust"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_doubtful_label_keeps_its_note_whichever_copy_is_listed(audit, tmp_path, order):
    small, large = farm(tmp_path / "small", each=2, first=200), farm(tmp_path / "large", each=15)
    wrong = [save(each / "healthy/wrong.png", picture("rust", 77)) for each in (small, large)]
    result = audit(*[small, large][::order])
    with Path(result.lists["large"]).open(encoding="utf-8-sig") as file:
        notes = {row["file"]: row["note"] for row in csv.DictReader(file) if row["note"]}
    assert notes == {wrong[1]: "check the label: looks like rust"}


def test_one_class_under_two_names_gets_the_line_that_joins_them(audit, tmp_path):
    north, south = farm(tmp_path / "north"), farm(tmp_path / "south", {"roya": "rust"}, each=4)
    result = audit(north, south)
    [advice] = [problem.message for problem in result.problems if problem.kind == "two_names"]
    assert not found(result, "in_two_classes")
    (tmp_path / "labels.toml").write_text("[labels]\n" + advice.splitlines()[-1])
    joined = audit(north, south, labels=tmp_path / "labels.toml")
    assert not found(joined, "two_names")
    assert joined.farms["north"].classes == {"healthy": 10, "roya": 10}


def test_poor_photos_and_thin_and_lone_classes_are_named(audit, tmp_path):
    north, south = farm(tmp_path / "north"), farm(tmp_path / "south", ["rust", "mildew"], 3, first=500)
    poor = {
        "dark": ImageEnhance.Brightness(picture("rust", 50)).enhance(0.2),
        "blurred": picture("rust", 51).filter(ImageFilter.GaussianBlur(4)),
        "tiny": picture("rust", 52).resize((40, 30)),
    }
    paths = {kind: [save(north / f"rust/{kind}.png", each)] for kind, each in poor.items()}
    (north / "rust/cut.png").write_bytes((north / "rust/0.png").read_bytes()[:200])
    result = audit(north, south)
    assert {kind: found(result, kind)[0] for kind in poor} == paths == result.left_out
    assert (result.files, found(result, "unreadable")) == (29, [[f"{north}/rust/cut.png"]])
    for kind, classes in {"thin_class": ["mildew"], "one_farm_class": ["healthy", "mildew"]}.items():
        assert [Path(paths[0]).parent.name for paths in found(result, kind)] == classes


def test_a_background_that_gives_the_label_away_is_found_at_its_farm(audit, tmp_path):
    classes = {"sick": "rust", "well": "rust"}
    north = farm(tmp_path / "north", classes, 20, corners=lambda _, seed: 220 if seed < 100 else 90)
    south = farm(tmp_path / "south", classes, 20, 500, corners=lambda _, seed: 220 if seed % 2 else 90)
    first, second, _ = audit(north, south).background
    assert (first.farm, first.accuracy, first.baseline, first.predicts) == ("north", 1, 0.5, True)
    assert (second.farm, second.predicts) == ("south", False)


def test_photos_without_class_labels_are_still_searched_for_copies(audit, tmp_path):
    loose = [save(tmp_path / f"loose/{name}", picture("rust", 0)) for name in ("a.png", "b.jpg")]
    result = audit(tmp_path / "loose")
    assert (result.copies, result.lists, len(found(result, "no_labels"))) == ([loose], {}, 1)


def test_of_a_farm_with_masks_only_the_photos_are_checked(audit, tmp_path):
    made_masks.farm(north := tmp_path / "north", 3)
    photo, mask = (min((north / folder).iterdir()) for folder in ("images", "masks"))
    again, _ = (shutil.copy(each, each.with_stem("twice")) for each in (photo, mask))
    result = audit(north)
    assert (result.files, list(map(set, result.copies)), result.lists) == (4, [{str(photo), str(again)}], {})
    assert (found(result, "no_labels"), found(result, "masks_not_checked")) == ([], [[]])
    assert "north has masks" in Path(result.page).read_text()


def test_a_folder_of_farms_is_told_so_before_all_else(audit, tmp_path):
    farm(tmp_path / "all/north", each=1), farm(tmp_path / "all/south", each=1)
    assert [problem.kind for problem in audit(tmp_path / "all").problems[:2]] == ["nested_classes", "copies"]


def test_the_command_prints_json_changes_no_photo_and_its_lists_train(command, tiny_encoder, tmp_path):
    north, out = farm(tmp_path / "north"), tmp_path / "out"
    shutil.copy(north / "rust/0.png", north / "rust/again.png")

    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in north.rglob("*")}

    before = state()
    code, printed, _ = command("audit", north, "--out", out, "--encoder", tiny_encoder, "--json")
    result = json.loads(printed)
    assert (code, result["files"], result["photographs"], state()) == (0, 21, 20, before)
    assert result["copies"] == [[f"{north}/rust/0.png", f"{north}/rust/again.png"]]
    assert [result["problems"][0][key] for key in ("kind", "paths")] == ["copies", result["copies"][0][1:]]
    assert json.loads((out / "audit.json").read_text()) == result
    assert "21 files, 20 photographs" in command("audit", north, "--out", out, "--encoder", tiny_encoder)[1]
    flags = ["--out", tmp_path / "model", "--encoder", tiny_encoder, "--json"]
    assert json.loads(command("train", result["lists"]["north"], *flags)[1])["photos"] == 20


def test_names_stay_text_and_the_page_is_self_contained_without_gps(audit, tmp_path):
    north = farm(tmp_path / "<script>é", {"=1+1": "rust", '<b>"a", b': "healthy"}, each=2)
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (43.0, 28.0, 2.0)}
    picture("rust", 0).save(north / "=1+1/<i>.jpg", exif=exif)
    result = audit(north)
    page, [path] = Path(result.page).read_text(), result.lists.values()
    assert not re.search('<script|<i>|<b>"', page)
    sources = re.findall('(?:src|href)="([^#].*?)"', page)
    assert len(sources) == 2
    for source in sources:
        data = base64.b64decode(source.removeprefix("data:image/jpeg;base64,"), validate=True)
        assert not Image.open(io.BytesIO(data)).getexif()
    with Path(path).open(encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert {label for _, label, _ in listed(path)} == {"=1+1", '<b>"a", b'}


def test_edits_to_a_list_outlast_the_next_audits_and_a_stale_one_is_removed(audit, tmp_path):
    north, south = farm(tmp_path / "north", each=1), farm(tmp_path / "south", each=1, first=9)
    old = audit(north, south).lists
    path = Path(audit(north).lists["north"])
    assert not Path(old["south"]).exists()
    with pytest.raises(leafcoop.LeafcoopError, match="which it is to read"):
        audit(path)
    path.write_bytes(edited := path.read_bytes().replace(b'"rust"', b'"smut"'))
    rows = listed(path)
    assert "are in the new list" in audit(north).problems[0].message
    assert (path.parent / "earlier/north-1.csv").read_bytes() == edited
    assert "edited_list" not in {each.kind for each in audit(north).problems} and listed(path) == rows
    path.write_bytes(b"my own notes")
    assert "could not be carried over" in audit(north).problems[0].message
    assert (path.parent / "earlier/north-2.csv").read_bytes() == b"my own notes"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "empty holds no"),
        (["broken"], "No photo in broken"),
        (["broken", "./broken"], "the same farm"),
        (["broken", "--out", "broken/rust/a.jpg"], "--out"),
    ],
)
def test_bad_input_names_its_cause(command, tiny_encoder, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir(), Path("broken/rust").mkdir(parents=True), Path("broken/rust/a.jpg").touch()
    code, out, err = command("audit", *arguments, "--encoder", tiny_encoder, "--json")
    assert (code, out, Path("leafcoop-audit").exists()) == (2, "", False)
    assert cause in err


@pytest.mark.parametrize("folder", ["plantvillage/Tomato_healthy", "rice/farm3/Hispa"])
def test_real_leaves_on_one_plain_background_are_not_merged(audit, real_data, tmp_path, folder):
    for path in sorted((real_data / folder).iterdir())[:80:2]:
        save(tmp_path / "farm/leaf" / f"{path.stem}.png", Image.open(path))
    assert audit(tmp_path / "farm").photographs == 40


def test_farms_that_differ_only_in_their_drive_get_lists_inside_the_folder():
    """On Windows, `cleaned / "D:-north.csv"` would be a file on D:."""
    assert _file_names(["C:\\north", "D:\\north"]) == ["C--north.csv", "D--north.csv"]
