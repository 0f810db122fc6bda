"""Whether `--train blocks`, with default settings, beats the frozen encoder on PlantDoc's test photos."""

import json

import numpy as np
import photo_sets

from leafcoop.config import make_config
from leafcoop.data.dataset import load_for_scoring, load_for_training, training_labels
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.studies.claims import Claim, Outcomes
from leafcoop.studies.networks import hardware

if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--encoder", default="resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--farms", type=int, default=5, help="they favour different classes")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    folders, encoder = read_farms([given.data / "plantdoc"]), find_encoder(given.encoder, given.size)
    labels = Labels().covering(name for names in training_labels(folders).values() for name in names)
    dataset = load_for_training(folders, labels, labels.names, encoder, given.seed)
    dataset = photo_sets.spread(dataset, given.farms, given.seed)
    test = load_for_scoring(folders, labels, labels.names, encoder).everyone

    def outcomes(**settings: object) -> Outcomes:
        config = make_config(seed=given.seed, masking=False, **settings)  # masks change no bit of a sum
        model = train_dataset(dataset, labels, encoder, config, compare=False).model
        said = model.head().predict(embedded_by(model.card.encoder, test).features).labels
        return Outcomes.of_accuracy(said == test.labels, np.asarray(test.photographs))

    frozen, tuned = outcomes(), outcomes(method="fedavg", rounds=10, recipe={"train": "blocks"})
    gain = Claim(text="", where="", paper=None).tested({0: tuned}, {0: frozen})
    figures = {"frozen": frozen.score, "tuned": tuned.score, "points": gain.difference}
    print(json.dumps(figures | {"interval": gain.interval, "hardware": hardware()}))
