"""Real processes, from a release's folders, and no file edited by hand."""

import shutil
import sys
from pathlib import Path

import made
import pytest
from made_transport import until
from released import using
from released.using import for_each_release, printed, succeed

import leafcoop

ENCODER = "leafcoop-tests/tiny"


def train(out, flags=""):
    return printed(f"hub train hub --out {out} --encoder {ENCODER} {flags}")


def run_in(folder):
    made_by = Path(folder, "model.json").exists() and leafcoop.load(folder).card.provenance
    return made_by and made_by.run


def all_have(findings, *homes):
    return {run_in(f"homes/{home}/{each}") for home in homes for each in ("model", "personal")} == {
        findings["provenance"]["run"]
    }


@pytest.mark.skipif(sys.platform == "win32", reason="it stops its processes by a signal")
@for_each_release
def test_three_seasons(release):
    with Path("log").open("wb") as log, using.cooperative(log) as started:
        _, north, south, east = started

        def join(name, home, flags=""):
            succeed(f"farm set encoders={ENCODER} --home homes/{home}")
            started.append(
                using.start(f"farm join {name}.invite photos/{name} --home homes/{home} {flags}", log)
            )

        # The first season: the farms give up their budgets, and compare an exact model with the private one.
        (private,) = printed("hub status hub")["models"]
        for name in using.FARMS:
            succeed(f"farm set budget= --home homes/{name}")
        first = train("first", "--restart --hold")
        assert first["review"]["verdict"]["photographs"] > 10 and not run_in("homes/north/model")
        succeed("hub publish hub first")
        assert private["published"] and all_have(first, *using.FARMS)

        # The second: a late farm brings a new disease.
        shutil.copytree("photos/site", "photos/west")
        made.farm(Path("photos/west"), ["smut"], 8)
        succeed("hub invite hub west --out west.invite")
        join("west", "west", "--on-change accept")
        until(lambda: all_have(first, "west"))
        succeed("farm propose smut --home homes/west")
        assert printed("hub status hub")["proposals"] == {"smut": ["west"]}
        succeed("hub add-class hub smut")
        second = train("second")
        assert second["provenance"]["members"] == ["east", "north", "south", "west"]
        assert second["review"]["sole_classes"] == ["smut"] and all_have(second, *using.FARMS, "west")

        # The third: one farm leaves, one loses its laptop, and a bad candidate is published by mistake.
        assert second["provenance"]["run"] in succeed("farm leave --home homes/south")
        assert south.wait(120) == 0
        east.kill()
        shutil.rmtree("homes/east", ignore_errors=True)
        succeed("hub invite hub east --again --out east.invite")
        join("east", "east-new")
        until(lambda: all_have(second, "east-new"))
        assert printed("farm status --home homes/east-new")["epsilon"] is None
        third = train("third")
        assert third["provenance"]["members"] == ["east", "north", "west"]
        assert "can work out the sums of south, west, each alone" in " ".join(third["privacy"]["guarantee"])
        assert [*printed("farm status --home homes/north")["changed_keys"]] == ["east"]

        bad = train("bad", "--hold --epsilon 2 --rounds 1")
        assert bad["review"]["is_compared"] and all_have(third, "north", "east-new", "west")
        succeed("hub publish hub bad")
        assert all_have(bad, "north", "east-new", "west")
        succeed("hub publish hub third")
        assert all_have(third, "north", "east-new", "west") and north.poll() is None
    said = Path("log").read_text("utf-8")
    assert "new classes: smut" in said and "Traceback" not in said
