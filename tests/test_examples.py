import re
import runpy
import subprocess
import sys
from pathlib import Path

import made
import numpy as np

import leafcoop
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.training import sgd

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


def test_scaffold_runs_by_itself(tiny_encoder, tmp_path):
    printed = printed_by("farm_state.py", tiny_encoder, cwd=tmp_path)
    plain, corrected = map(int, re.findall(r"accuracy (\d+)%", printed))
    assert corrected >= max(plain, 45)


def test_scaffolds_farms_keep_their_controls_and_reach_the_pooled_loss_where_fedavgs_drift():
    everyone = made.examples(150, spread=1)
    farms = {f"farm{label}": everyone[everyone.labels == label] for label in range(3)}

    def run(method, farms):
        recipe = leafcoop.Recipe(start="scratch", local_steps=40, lr=0.05)
        plan = Plan(method=method.spec, classes=3, features=12, rounds=8, recipe=recipe)
        privacy, encoder = PrivacyConfig(masked=False, quorum=1), find_encoder("untrained:unused")
        federation = InProcessAggregator(build_schedule(plan, privacy, encoder, method), farms)
        state = federation.run()
        learner = federation.schedule.context.learner
        learner.load(state)
        return state, federation.clients.values(), sgd.evaluate(learner, everyone[everyone.folds > 0])[0]

    state, clients, loss = run(runpy.run_path(EXAMPLES / "farm_state.py")["Scaffold"](), farms)
    own = [client.memory.before(99)["control"] for client in clients]
    assert np.allclose(np.mean(own, axis=0), state["control"], atol=1e-5)
    pooled, drifted = (run(leafcoop.FedAvg(), holders)[2] for holders in ({"pool": everyone}, farms))
    assert loss < 1.02 * pooled and drifted > 1.1 * pooled
