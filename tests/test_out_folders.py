"""An --out has one writer at a time, and a run that is refused, fails or is killed leaves it usable."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import made
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.atomic import PARTIAL_PREFIX

# Each would fail on its missing photos, had it begun its work.
COMMANDS = [
    "train absent",
    "adapt {model} absent",
    "export {model} --int8 absent",
    "diagnose {model} absent",
    "audit absent",
    "gap absent other",
    "trends {model} absent",
    "shade absent",
    "shade absent --estimate",
    *(f"study {name} --data absent" for name in ("rice", "ddd", "agrivolt", "transfer")),
    "hub train {hub} --only absent",
    "hub gap {hub} --test absent --encoder absent",
    "hub trends {hub} --until absent",
]
DEMO = "demo --encoder absent"

TRAIN_UNTIL_KILLED = """
import sys, leafcoop.api
def wait(*given):
    print("working", flush=True)
    sys.stdin.read()
leafcoop.api.read_farms = wait
leafcoop.api.train("farm", out=sys.argv[1])
"""
SAVE_IN_TURN = """
import sys, itertools, leafcoop
out, *models = sys.argv[1:]
for number, model in enumerate(itertools.cycle(map(leafcoop.load, models))):
    try:
        model.save(out)
    except leafcoop.LeafcoopError as error:
        assert "Another leafcoop run" in str(error), error
    if not number:
        print("working", flush=True)
"""


@contextmanager
def running(script, *arguments):
    with subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline().strip() == b"working"
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def places(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("places")
    for name, classes in {"model": ["rust", "healthy"], "other": ["rust", "smut"]}.items():
        leafcoop.train(made.farm(folder / f"{name}-farm", classes), out=folder / name, encoder=tiny_encoder)
    Cooperative(folder, [folder / "model-farm"], tiny_encoder)
    return {name: folder / name for name in ("model", "other", "hub")}


@pytest.fixture
def error_of(command, places, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, out):
        code, _, told = command(*(word.format(**places) for word in line.split()), "--out", out)
        assert code == 2, told
        return told

    return run


def test_a_second_writer_is_refused_until_the_first_is_killed(error_of, places, tmp_path):
    out, model = tmp_path / "out", leafcoop.load(places["model"])
    (tmp_path / "link").symlink_to(out)
    with running(TRAIN_UNTIL_KILLED, out):
        (out / f"{PARTIAL_PREFIX}0").touch()
        for line in (*COMMANDS, DEMO):
            assert "Another leafcoop run is writing in" in error_of(line, "out"), line
        with pytest.raises(LeafcoopError, match="Another leafcoop run"):
            model.save(tmp_path / "link")
        assert (out / f"{PARTIAL_PREFIX}0").exists()
    model.save(out)
    assert sorted(path.name[:6] for path in out.iterdir()) == ["arrays", "model."]


def test_a_reader_gets_a_whole_model_while_two_processes_save(places, tmp_path):
    out, models = tmp_path / "out", (places["model"], places["other"])
    leafcoop.load(models[0]).save(out)
    with running(SAVE_IN_TURN, out, *models) as one, running(SAVE_IN_TURN, out, *models[::-1]) as two:
        seen = {leafcoop.load(out).classes for _ in range(500)}
        assert (one.poll(), two.poll()) == (None, None)
    assert seen == {("healthy", "rust"), ("rust", "smut")}


def test_a_save_between_the_reading_of_the_card_and_of_the_arrays(places, tmp_path, monkeypatch):
    from leafcoop.model import storage

    leafcoop.load(places["model"]).save(tmp_path)
    others = [leafcoop.load(places["other"])]
    monkeypatch.setattr(storage, "check_format", lambda *given: others and others.pop().save(tmp_path))
    assert leafcoop.load(tmp_path).classes == ("rust", "smut")


def test_a_farms_new_model_waits_for_another_writer(farms, tiny_encoder, tmp_path, monkeypatch):
    coop = Cooperative(tmp_path, farms, tiny_encoder).in_place_of_the_transport(monkeypatch)
    personal = coop.homes["north"].path / "personal"
    with running(TRAIN_UNTIL_KILLED, personal) as other:

        def end_it_soon(name, question):
            if (name, question.kind) == ("north", "result"):
                threading.Timer(1, other.kill).start()

        coop.before = end_it_soon
        assert coop.train().problems == ()
        assert other.poll() is not None
    assert leafcoop.load(personal).card.personal_to == "north"


@pytest.mark.parametrize("line", COMMANDS)
def test_a_run_that_fails_leaves_nothing(error_of, tmp_path, line):
    assert "absent" in error_of(line, "new/out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("line", [*COMMANDS, DEMO, "hub invite {hub} south"])
def test_a_link_that_leads_nowhere_is_refused(error_of, tmp_path, line):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "dangling").symlink_to("gone")
    for out in ("loop", "loop/a/b", "dangling", "dangling/a"):
        assert "a link that leads nowhere" in error_of(line, out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dangling", "loop"]
