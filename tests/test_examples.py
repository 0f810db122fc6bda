import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def printed_by(name, *arguments, cwd):
    run = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(run, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_custom_method_learns_faster_than_fedavg_and_is_private(tiny_encoder, tmp_path):
    printed = printed_by("custom_method.py", tiny_encoder, cwd=tmp_path)
    losses = {name: float(loss) for name, loss in re.findall(r"(\S+): loss ([\d.]+)", printed)}
    assert losses["fedavgm,beta=0.9"] < losses["fedavg"]
    assert "epsilon 8 for each farm, masked: True" in printed
    assert len((EXAMPLES / "custom_method.py").read_text("utf-8").splitlines()) < 60


def test_the_custom_encoders_learn_the_drawn_leaves(tmp_path):
    printed = printed_by("custom_encoder.py", cwd=tmp_path)
    found = re.findall(r"python:(\w+): accuracy (\d+)%, rust.jpg is synthetic rust", printed)
    assert [name for name, accuracy in found if int(accuracy) > 80] == ["colour_histogram", "Sequential"]
