"""A Merkle tree, by which a farm checks that its fresh keys are part of an attempt without reading all."""

from collections.abc import Sequence

from leafcoop.privacy.secure_aggregation.primitives import digest


def depth(leaves: int) -> int:
    return (leaves - 1).bit_length()


def levels(leaves: Sequence[bytes]) -> list[list[bytes]]:
    """From the leaves' hashes to the root."""
    padded = [*leaves, *[b""] * (2 ** depth(len(leaves)) - len(leaves))]
    tree = [[digest("leaf", leaf) for leaf in padded]]
    while len(below := tree[-1]) > 1:
        tree.append([digest("node", *pair) for pair in zip(below[::2], below[1::2], strict=True)])
    return tree


def path(tree: Sequence[Sequence[bytes]], place: int) -> list[bytes]:
    return [level[(place >> height) ^ 1] for height, level in enumerate(tree[:-1])]


def root(leaf: bytes, place: int, siblings: Sequence[bytes]) -> bytes:
    node = digest("leaf", leaf)
    for height, sibling in enumerate(siblings):
        node = digest("node", sibling, node) if place >> height & 1 else digest("node", node, sibling)
    return node
