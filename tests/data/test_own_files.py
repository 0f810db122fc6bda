"""What leafcoop wrote is never read back as a farm's photos or labels, and hides none of the user's."""

import csv
import io
import shutil

import made
import made_exports
import made_masks
import openpyxl
import pytest
from made_cooperative import Cooperative
from PIL import Image

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.data.folders import find_photos, read_farm
from leafcoop.data.pictures import encode
from leafcoop.demo.run import draw_farms


@pytest.fixture(params=["marked", "released"])
def release(request, monkeypatch):
    """Release 7e53f64 wrote the same files, with no mark."""
    if request.param == "released":
        for module in ("model.diagnose", "shade.output_folder", "export.page.files"):
            monkeypatch.setattr(f"leafcoop.{module}.encode_marked", encode)
        monkeypatch.setattr("leafcoop.shade.run.mark_as_copies", lambda folder: None)
    return request.param


@pytest.fixture
def farm(tmp_path):
    """Its folders disagree with the model, and one photo is named like a heat map."""
    folder = made.farm(tmp_path / "farm", {"rust": "healthy", "healthy": "rust"}, 2)
    made.picture(made.COLOURS["rust"], 0).save(folder / "rust/leaf_heat.jpg")
    return folder


@pytest.fixture
def classifier(tmp_path):
    return leafcoop.load_exported(made_exports.classifier(tmp_path / "classifier") / "model.onnx")


@pytest.fixture
def segmenter(tmp_path):
    return leafcoop.load_exported(made_exports.segmenter(tmp_path / "segmenter") / "model.onnx")


def unchanged(farm):
    """A check that the farm reads as it does now, but for one line."""
    before, photos = read_farm(farm), find_photos([farm])

    def check():
        after = read_farm(farm)
        assert (after.photos, find_photos([farm])) == (before.photos, photos)
        assert [each.kind for each in after.problems if each not in before.problems] == ["own_output"]

    return check


@pytest.mark.parametrize("out", [".", "rust", "x", "x/y"])
def test_diagnoses_in_a_farm(farm, classifier, segmenter, release, out):
    check = unchanged(farm)
    for _ in range(2):
        assert len(classifier.diagnose(farm, out=farm / out, heat_maps=True)) == 5
        assert len(segmenter.diagnose(farm, out=farm / out)) == 5
    check()


@pytest.mark.parametrize("out", [".", "images", "masks", "x"])
def test_predicted_masks_in_a_farm_of_masks(tmp_path, segmenter, release, out):
    made_masks.farm(farm := tmp_path / "farm", 3)
    check = unchanged(farm)
    segmenter.diagnose(farm, out=farm / out)
    check()


def test_a_users_masks_beside_the_photos_stay_and_so_does_a_corrected_one(tmp_path, segmenter):
    farm = made.farm(tmp_path, ["rust"], 3) / "rust"
    for number in (0, 1):
        Image.new("L", (64, 48), 1).save(farm / f"{number}_mask.png")
    segmenter.diagnose(farm, out=farm)
    assert [photo.path.name for photo in read_farm(farm).photos] == ["0.png", "1.png"]
    Image.new("L", (64, 48), 1).save(farm / "2_mask.png")
    assert len(read_farm(farm).photos) == 3


def test_pictures_that_were_moved_or_renamed(farm, classifier, segmenter, release, tmp_path):
    check = unchanged(farm)
    heat = classifier.diagnose(farm, out=tmp_path / "out", heat_maps=True)[0].heat_map
    shutil.copy(heat, farm / "healthy/0_heat - Copy.jpg")
    if release == "marked":
        drawn = segmenter.diagnose(farm, out=tmp_path / "out")[0]
        for path, name in [(heat, "a.JPEG"), (drawn.mask, "b.png"), (drawn.overlay, "c.jpg")]:
            shutil.copy(path, farm / "rust" / name)
    check()


def test_a_heat_map_that_was_saved_again_is_known_by_the_table_beside_it(farm, classifier):
    check = unchanged(farm)
    for each in classifier.diagnose(farm, out=farm / "rust", heat_maps=True):
        made.picture(made.COLOURS["rust"], 0).save(each.heat_map)
    check()


@pytest.fixture
def rows(farm, classifier, tmp_path):
    table = classifier.diagnose(farm, out=tmp_path / "out").table
    return [["Diagnósticos"], *csv.reader(io.StringIO(table.read_text("utf-8-sig")))]


@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"), [("labels.csv", ";", "cp1252"), ("June.txt", "\t", "utf-16")]
)
def test_a_table_that_excel_saved_again(farm, rows, name, delimiter, encoding):
    check = unchanged(farm)
    (farm / name).write_text("\r\n".join(map(delimiter.join, rows)), encoding)
    check()


@pytest.mark.parametrize("moved", [False, True])
def test_a_table_that_excel_saved_as_a_workbook(farm, rows, moved):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    farm = farm.rename(farm.with_name("moved")) if moved else farm
    before = read_farm(farm).photos
    book.save(farm / "train.xlsx")
    assert read_farm(farm).photos == before


def test_a_users_own_list_called_diagnoses_is_read(farm):
    (farm / "diagnoses.csv").write_text("path,label,confidence\nrust/0.png,unsure,low\n")
    assert [photo.label for photo in read_farm(farm).photos] == ["unsure"]


def test_a_folder_of_results_alone_says_so(farm, classifier, release, tmp_path):
    heat = classifier.diagnose(farm, out=tmp_path / "out/rust", heat_maps=True)[0].heat_map
    for read in (read_farm, classifier.diagnose):
        with pytest.raises(LeafcoopError, match="only what leafcoop itself wrote"):
            read(tmp_path / "out")
    assert len(classifier.diagnose(heat)) == 1


@pytest.mark.parametrize("out", [".", "rust", "x"])
def test_audits_and_gaps_in_a_farm(farm, tiny_encoder, tmp_path, out):
    check = unchanged(farm)
    lists = leafcoop.audit(farm, out=farm / out, encoder=tiny_encoder).lists
    leafcoop.gap(
        made.farm(tmp_path / "other", ["rust", "healthy"], 2), farm, out=farm / out, encoder=tiny_encoder
    )
    check()
    assert read_farm(lists["farm"]).photos == read_farm(farm / out / "cleaned").photos != ()


def test_models_exports_hubs_and_homes_in_a_farm(farms, tiny_encoder, release, monkeypatch):
    check = unchanged(farms[0])
    (inside := farms[0] / "coop").mkdir()
    Cooperative(inside, farms, tiny_encoder).in_place_of_the_transport(monkeypatch).train(hold=True)
    for typed in ("labels.toml", "*.invite"):
        for path in inside.glob(typed):
            path.unlink()
    monkeypatch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
    from leafcoop.export.page import write_page

    write_page(made_exports.classifier(farms[0] / "page"), None)
    check()


@pytest.mark.parametrize("software", [None, "Matplotlib version3.9.2, https://matplotlib.org/"])
def test_a_study_in_a_class_folder(farm, monkeypatch, software):
    from studies.test_runner import cell, run

    if software:
        monkeypatch.setattr("leafcoop.studies.runner.MARK", software)
    check = unchanged(farm)
    run(farm / "rust", cell("a", 1))
    check()


def test_shaded_copies_are_a_farm_of_their_own_and_no_part_of_theirs(farm, release, tmp_path):
    check, labels = unchanged(farm), [photo.label for photo in read_farm(farm).photos]
    leafcoop.render_shade(farm, out=tmp_path / "drawn")
    leafcoop.estimate_shade(farm, out=tmp_path / "found")
    for name in ("drawn", "found"):
        shutil.move(tmp_path / name, farm)
    check()
    for given in ("drawn", "drawn/shaded", "found", "found/corrected"):
        assert [photo.label for photo in read_farm(farm / given).photos] == labels
    if release == "marked":
        shutil.move(farm / "drawn/shaded", farm / "rust/more")
        check()


def test_shaded_copies_that_are_put_among_a_users_photos_hide_none(farm, tmp_path):
    check = unchanged(farm)
    for name in ("0.png", "new.png"):
        made.picture(made.COLOURS["smut"], 0).save(tmp_path / name)
    leafcoop.render_shade([tmp_path / "0.png", tmp_path / "new.png"], out=tmp_path / "drawn")
    (tmp_path / "drawn/shaded/0.png").unlink()  # the farm has one of that name
    shutil.copytree(tmp_path / "drawn/shaded", farm / "rust", dirs_exist_ok=True)
    check()


def test_the_demos_farms_are_read_only_when_given(farm):
    check = unchanged(farm)
    drawn, _ = draw_farms(farm / "demo")
    check()
    assert len(read_farm(drawn[0]).photos) == 35


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_diagnose_printed(farm, encoding):
    before = read_farm(farm).photos
    lines = [f"{photo.path}  rust (99%)" for photo in before]
    (farm / "results.txt").write_text("\n".join(["photo    diagnosis", *lines]), encoding)
    assert (read_farm(farm).photos, [each.kind for each in read_farm(farm).problems]) == (
        before,
        ["own_output"],
    )
