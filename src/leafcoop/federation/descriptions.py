"""Reading the classes' descriptions before a run's long part, and what the run must say of them."""

from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.text_tower import class_vectors
from leafcoop.errors import Problem, naming
from leafcoop.federation.plan import Plan


def read_descriptions(plan: Plan, labels: Labels, encoder: Encoder) -> list[Problem]:
    """Their vectors are then in the cache."""
    if plan.prior:
        class_vectors(labels, encoder)
        return undescribed(labels)
    if not encoder.reads_text:
        return []
    message = "Only --method oneshot on classes, with --quality field, reads descriptions. This run will not."
    return [Problem("descriptions_unused", message)]


def undescribed(labels: Labels) -> list[Problem]:
    what = (
        "These classes have no description, so their names stand in. Under [descriptions] in the labels "
        'file, give each one in English, such as "rice leaf with blast"'
    )
    return naming(
        "class_without_description", what, [n for n in labels.names if n not in labels.descriptions]
    )
