"""Changes to a hub's list of classes, and its answer to a proposal."""

from collections.abc import Iterable

from leafcoop.data.labels import editing, name_key
from leafcoop.data.labels.names import checked_class_name
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import check_class_count
from leafcoop.network.hub.folder import HubFolder


def add_class(
    hub: HubFolder,
    name: str,
    spellings: Iterable[str],
    description: str | None,
    crop: str | None,
    mask: str | None,
) -> None:
    labels = hub.labels()
    if bool(labels.masks) != (mask is not None):
        raise LeafcoopError(
            "Give --mask, the class's colour or index, if the hub trains on masks, and only then."
        )
    check_class_count(labels.covering([checked_class_name(name)]))
    editing.add_class(hub.path / "labels.toml", name, spellings, description, crop, mask)


def drop_class(hub: HubFolder, name: str) -> None:
    """From the list, or else from the proposals. A farm may propose it again."""
    if (labels := hub.labels()).resolve(name):
        if len(labels.names) < 3:
            raise LeafcoopError("A hub needs at least two classes. Add another first.")
        editing.remove_class(hub.path / "labels.toml", name)
    elif name_key(name) not in map(name_key, hub.proposals()):
        raise LeafcoopError(f"{name} is neither on the list nor proposed.")
    with hub.editing_farms() as farms:
        for farm, record in farms.items():
            kept = tuple(each for each in record.proposals if name_key(each) != name_key(name))
            farms[farm] = record.model_copy(update={"proposals": kept})
