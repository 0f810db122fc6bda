"""Your own encoder: a function of NumPy arrays, or a PyTorch module.

Run it with `python examples/custom_encoder.py`. It downloads nothing.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import leafcoop


def colour_histogram(pixels):
    """From uint8 [photo, row, column, RGB] to [photo, feature]. leafcoop scales each row to length 1."""
    bins = (pixels // 32).astype(int) @ [64, 8, 1]
    return np.log1p([np.bincount(photo.ravel(), minlength=512) for photo in bins])


def small_network():
    """It gets standardised floats [photo, RGB, row, column], and gives a feature map or a vector."""
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 32, 3, stride=2), torch.nn.ReLU(), torch.nn.Conv2d(32, 64, 3), torch.nn.ReLU()
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        farms, labels = leafcoop.draw_farms(Path(folder))
        out, leaf = Path(folder, "model"), Path(folder, "synthetic-new", "rust.jpg")

        for encoder in (colour_histogram, small_network()):
            found = leafcoop.train(farms, labels=labels, encoder=encoder, size=96, out=out).findings
            # A model holds no code, so it is given its encoder again.
            (diagnosis,) = leafcoop.load(out, encoder=encoder).diagnose(leaf)
            print(f"{found.encoder}: accuracy {found.shared.accuracy:.0%}, {leaf.name} is {diagnosis.label}")


if __name__ == "__main__":
    main()
