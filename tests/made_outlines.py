"""Farms as annotation tools export them, for tests to make for themselves.

Each writer takes a folder and, by photo name, a list of (class, corners in the upright photo's pixels).
"""

import json
import zlib
from itertools import groupby

import numpy as np
from PIL import Image, ImageDraw

from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels, read_mask

SIZE = (64, 48)

_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def covered(corners, size=SIZE):
    """Of a `box`."""
    (left, top), _, (right, bottom), _ = corners
    pixels = np.zeros(size[::-1], bool)
    pixels[top:bottom, left:right] = True
    return pixels


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False), "utf-8")
    return path


def save(picture, path, orientation=1):
    """So that a viewer shows `picture`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    if orientation == 1:
        picture.save(path)
    else:
        picture.transpose(_TO_STORED[orientation]).save(path, exif=exif)
    return path


def photos(folder, *names, size=SIZE, orientation=1):
    for name in names:
        save(Image.new("RGB", size, "green"), folder / name, orientation)


def spotted(folder, count, orientation=1, label="rust"):
    """Photos N.jpg of green with an orange patch towards the top left, and their outlines."""
    outlines = {}
    for number in range(count):
        random = np.random.default_rng([number, zlib.crc32("/".join(folder.parts[-3:]).encode())])
        shades = (random.integers(0, 70, (6, 8, 3)) + np.array([20, 110, 20])).astype(np.uint8)
        photo = Image.fromarray(shades).resize(SIZE, Image.Resampling.BICUBIC)
        left, top = map(int, random.integers(2, 10, 2))
        ImageDraw.Draw(photo).rectangle([left, top, left + 23, top + 19], (215, 120, 20))
        save(photo, folder / f"{number}.jpg", orientation)
        outlines[f"{number}.jpg"] = [(label, box(left, top, left + 24, top + 20))]
    return outlines


def labelme_file(path, shapes, image="a.jpg", size=SIZE, **more):
    """`shapes` are (label, shape_type, points)."""
    listed = [{"label": name, "points": points, "shape_type": kind} for name, kind, points in shapes]
    sides = {"imageWidth": size[0], "imageHeight": size[1]}
    return write(path, {"shapes": listed, "imagePath": image, "imageData": None} | sides | more)


def labelme(folder, outlines, size=SIZE):
    for name, own in outlines.items():
        shapes = [(label, "polygon", corners) for label, corners in own]
        labelme_file((folder / name).with_suffix(".json"), shapes, name, size)


def yolo_line(number, corners, size=SIZE):
    return " ".join([str(number), *(f"{share:.6f}" for share in np.divide(corners, size).ravel())])


def yolo(folder, outlines, size=SIZE):
    names = sorted({label for own in outlines.values() for label, _ in own})
    write(folder / "classes.txt", "\n".join(names))
    for name, own in outlines.items():
        lines = [yolo_line(names.index(label), corners, size) for label, corners in own]
        write((folder / "labels" / name).with_suffix(".txt"), "\n".join(lines))


def coco(folder, outlines, size=SIZE, **more):
    names = sorted({label for own in outlines.values() for label, _ in own})
    document = {
        "images": [{"id": name, "file_name": name, "width": size[0], "height": size[1]} for name in outlines],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": name, "category_id": label, "segmentation": [np.ravel(corners).tolist()]}
            for name, own in outlines.items()
            for label, corners in own
        ],
    }
    return write(folder / "export.json", document | more)


def brush_runs(alpha):
    """Label Studio's `rle` of a red canvas with that alpha."""
    values = np.dstack([(alpha > 0) * 255, alpha * 0, alpha * 0, alpha]).ravel().tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for value, run in groupby(values):
        length = len(list(run))
        bits += (f"111{length - 1:016b}" if length > 1 else "000000") + f"{value:08b}"
    bits += "0" * (-len(bits) % 8)
    return list(int(bits, 2).to_bytes(len(bits) // 8))


def result(kind, value, size=SIZE):
    sides = {"original_width": size[0], "original_height": size[1]}
    return {"from_name": "tag", "to_name": "image", "type": kind, "value": value} | sides


def brush(label, corners, size=SIZE):
    runs = brush_runs(covered(corners, size) * 255)
    return result("brushlabels", {"format": "rle", "rle": runs, "brushlabels": [label]}, size)


def polygon(label, corners, size=SIZE):
    points = (100 * np.divide(corners, size)).tolist()
    return result("polygonlabels", {"points": points, "polygonlabels": [label]}, size)


def task(number, image, *results):
    """With an annotation for each list of results."""
    annotations = [{"id": 10 * number + at, "result": each} for at, each in enumerate(results)]
    return {"id": number, "data": {"image": image}, "annotations": annotations}


def label_studio(folder, outlines, size=SIZE, region=brush):
    tasks = [
        task(number, f"/data/upload/1/{number:08x}-{name}", [region(*each, size) for each in own])
        for number, (name, own) in enumerate(outlines.items())
    ]
    return write(folder / "export.json", tasks)


def label_studio_polygons(folder, outlines, size=SIZE):
    return label_studio(folder, outlines, size, polygon)


def brush_files(folder, outlines, size=SIZE):
    """The photos are renamed after their tasks."""
    for number, (name, own) in enumerate(outlines.items()):
        photo = next(folder.rglob(name))
        photo.rename(photo.with_stem(f"task-{number}"))
        for at, (label, corners) in enumerate(own):
            mask = Image.fromarray(covered(corners, size).astype(np.uint8) * 255)
            save(mask, folder / f"masks/task-{number}-annotation-{number}-by-1-tag-{label}-{at}.png")


TOOLS = (coco, labelme, yolo, label_studio, label_studio_polygons, brush_files)


def masks(folder):
    """By photo name, each pixel's class, or - where it is ignored."""
    farm = read_farm(folder)
    labels = mask_labels([farm], Labels())
    names = np.array([*labels.names, *["-"] * (256 - len(labels.names))])
    return {photo.path.name: names[read_mask(photo, labels, labels.names).labels] for photo in farm.photos}


def splits(folder):
    return {photo.path.relative_to(folder).as_posix(): photo.split for photo in read_farm(folder).photos}


def problems(folder):
    return {p.kind: [name.rpartition("/")[2] for name in p.paths] for p in read_farm(folder).problems}
