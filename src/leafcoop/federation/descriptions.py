"""Reading the classes' descriptions before a run's long part, and what the run must say of them."""

from difflib import get_close_matches

from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.text_tower import class_vectors
from leafcoop.errors import Problem, naming
from leafcoop.federation.plan import Plan

_ALIKE = 0.85


def read_descriptions(plan: Plan, labels: Labels, encoder: Encoder) -> list[Problem]:
    """Their vectors are then in the cache."""
    if plan.prior:
        class_vectors(labels, encoder)
        return undescribed(labels)
    if not (encoder.reads_text or labels.descriptions):
        return []
    message = "This run does not use the descriptions. That takes --quality field, and oneshot on classes."
    return [Problem("descriptions_unused", message)]


def undescribed(labels: Labels) -> list[Problem]:
    what = (
        "These classes have no description, so their names stand in. Under [descriptions] in the labels "
        'file, give each one in English, such as "rice leaf with blast"'
    )
    bare = [name for name in labels.names if name not in labels.descriptions]
    alike = [
        f"{close} beside {name}"
        for name in bare
        for close in get_close_matches(name, labels.descriptions, 1, _ALIKE)
    ]
    misspelt = "A name under [descriptions] is a class of its own. Check that these are not misspelt"
    return [*naming("class_without_description", what, bare), *naming("likely_misspelt", misspelt, alike)]
