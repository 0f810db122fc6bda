"""Weights for sums under differential privacy, on which any one file has a bounded effect.

Equal shares within a connected component of copies have no such bound: a file that matches m others, which do
not match each other, joins them and takes a weight of m down to 1.

Law: adding or removing any one file changes the weights by at most 1 in all (their L1 distance). So does
adding or removing an isolated clique: files that all match each other, and no other file. Each file's vector
in an upload has a length of at most 1, so the upload then moves by at most 1. docs/privacy.md has the proof.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csr_array

from leafcoop.data.copies import matching_pairs
from leafcoop.sums import Array

NEGLIGIBLE = 1e-12


def private_weights(fingerprints: Sequence[bytes], digests: Sequence[bytes], held_out: Array) -> Array:
    """One weight for each file. Files with the same bytes share one, and those `held_out` get 0."""
    keys = list(zip(held_out.tolist(), digests, strict=True))
    marks = dict(zip(keys, fingerprints, strict=True))
    # In an order that no other file can change: training files first, then by digest.
    nodes = {key: at for at, key in enumerate(sorted(marks))}
    left, right = matching_pairs([marks[key] for key in nodes])
    weights = weigh_graph(len(nodes), left, right, sum(not held for held, _ in nodes))
    rows = np.array([nodes[key] for key in keys], np.int64)
    return np.asarray(weights[rows] / np.bincount(rows)[rows])


def weigh_graph(count: int, left: Array, right: Array, trained: int) -> Array:
    """Weights for `count` nodes with edges `left` < `right`. Nodes from `trained` on are held out."""
    edges = coo_array((np.ones(len(left)), (left, right)), shape=(count, count)).tocsr()
    weights = _sinkhorn_diagonal(edges[:trained, :trained])
    matches = edges[:trained, trained:].T.tocsr()
    # Each held-out file takes away its copies' weight, but no more than 1 in all.
    for copies in np.split(matches.indices, matches.indptr[1:-1]):
        total = weights[copies].sum()
        weights[copies] *= 1 - 1 / total if total > 1 + NEGLIGIBLE else 0
    return np.concatenate([weights, np.zeros(count - trained)])


def _sinkhorn_diagonal(upper: csr_array) -> Array:
    """The diagonal of the graph's adjacency matrix, with loops, once it is scaled to be doubly stochastic.

    A file with no copy gets 1, and each of an isolated clique of k files gets 1/k.
    """
    scale, before = np.ones(upper.shape[0]), np.inf
    while True:
        row_sums = scale * (scale + upper @ scale + upper.T @ scale)
        # This bounds the error of the weights too. It falls until only rounding is left.
        error = np.abs(row_sums - 1).sum()
        if before <= error < 1e-6:
            return scale**2
        scale, before = scale / np.sqrt(row_sums), error
