import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import made
from PIL import Image

import leafcoop
from leafcoop.auditing import page, run
from leafcoop.auditing.results import Suspect
from leafcoop.errors import Problem


def test_every_doubtful_label_is_there_large_and_named_after_the_cautions(
    tiny_encoder, tmp_path, monkeypatch
):
    north = made.farm(tmp_path / "north", ["rust", "healthy"], 14)
    first = min(north.glob("rust/*"))
    large = first.with_stem("a very long name " * 5 + "end")
    with Image.open(first) as picture:
        picture.resize((800, 600)).save(large)
    first.unlink()
    paths = [large, *(path for path in north.glob("*/*") if path != large)]
    suspects = [Suspect(str(path), path.parent.name, 0.1, "smut") for path in paths]

    def render(audit, *rest):
        problems = [Problem("background", ""), Problem("labels_disagree", "See `leafcoop train`.")]
        return page.render(replace(audit, suspects=suspects, problems=problems), *rest)

    monkeypatch.setattr(run, "render", render)
    monkeypatch.setattr(page, "_MOST_JUDGED", 26)
    html = Path(leafcoop.audit(north, out=tmp_path / "out", encoder=tiny_encoder).page).read_text("utf-8")
    shown = re.search('<section id="suspects".*?</section>', html, re.S)[0]
    sources = re.findall('base64,(.*?)"', shown)
    assert (len(sources), shown.count("looks like smut")) == (26, 28)
    assert Image.open(io.BytesIO(base64.b64decode(sources[0]))).size == (560, 420)
    assert f"<small>{large.name}</small>" in shown
    assert (
        html.index("<code>leafcoop train</code>") < html.index("Vary the") < html.index("28 doubtful labels")
    )
