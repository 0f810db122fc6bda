import made
import pytest

from leafcoop.config import make_config
from leafcoop.data.dataset import load_for_training
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.studies import networks


def test_an_interrupted_cell_resumes_to_the_same_weights_and_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "_CHECKPOINT_SECONDS", 0)
    farm, labels = read_farm(made.farm(tmp_path / "farm", ["rust", "healthy"], 2)), Labels()
    labels = labels.covering(["rust", "healthy"])
    dataset, watched = load_for_training([farm], labels, labels.names, None, 0), []
    config = make_config(method="fedavg", rounds=3, recipe={"train": "all", "start": "scratch"})

    def fit(folder, stop=None):
        def watch(context):
            watched.append(folder)
            if len(watched) == stop:
                raise KeyboardInterrupt
            return float(context.learner.vectors()["parameters"].sum())

        encoder = find_encoder("untrained:test_resnet", 32)
        return networks.fit(config, dataset.farms, dataset.task, 2, encoder, tmp_path / folder, watch)

    with pytest.raises(KeyboardInterrupt):
        fit("resumed", stop=2)
    resumed, whole = fit("resumed"), fit("whole")
    assert watched == ["resumed"] * 3 + ["whole"] * 2  # the first round was not trained again
    assert resumed.curve == whole.curve and [*whole.curve] == [1, 2]
    ours, theirs = (each.schedule.context.learner.vectors()["parameters"] for each in (resumed, whole))
    assert (ours == theirs).all()
