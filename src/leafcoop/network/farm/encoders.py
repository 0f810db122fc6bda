"""How a farm comes by a run's encoder: from its disk, else its own hub, else the model hub."""

from collections.abc import Callable
from pathlib import Path

from leafcoop.encoders import image_tower, store
from leafcoop.encoders.pinned import pin_with
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.network import transport
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.farm.policy import BY_DIGEST, Policy, digest_of_entry, folder_of_entry
from leafcoop.privacy.secure_aggregation import Refused

Tell = Callable[[str], None]
_COMPARED = ("digest", "preprocessing", "pooling")


def allowed_encoder(policy: Policy, offered: Encoder, home: FarmHome, tell: Tell) -> Encoder:
    """The allowed encoder that gives the offered one's features. The hub picks no path, revision or digest.

    HubDown if a download was cut off, and is worth resuming.
    """
    failure: LeafcoopError | None = None
    # Names that only the model hub can resolve come last, since it may be out of reach.
    for entry in sorted(policy.encoders, key=lambda entry: digest_of_entry(entry) is None):
        try:
            found = _encoder_of(entry, "encoders" in policy.model_fields_set, offered, home, tell)
        except LeafcoopError as error:
            failure = failure or error
            continue
        same = found and all(getattr(found, each) == getattr(offered, each) for each in _COMPARED)
        if found and same and offered.tuned is None:
            return offered.model_copy(update={"name": found.name, "revision": found.revision})
    if isinstance(failure, transport.HubDown):
        raise failure
    if failure:
        tell(str(failure))
        raise Refused("This farm could not get the encoder. The cause is shown there.")
    for digest in filter(None, map(digest_of_entry, policy.encoders)):
        if pin_with(digest) is None and store.find(digest) is None:
            tell(
                f"The hub did not supply {BY_DIGEST}{digest}. If the run uses that encoder, bring it on a "
                "memory stick, with `leafcoop encoder import`."
            )
    name = f"{offered.name}@{offered.revision}" if offered.revision else offered.name
    raise Refused(f"The encoder {name[:200]} is not among those that this farm's policy allows.")


def missing_digest(policy: Policy, home: Path) -> str | None:
    """Of the policy's first encoder, if the hub could supply it and this computer lacks it."""
    if not policy.encoders or folder_of_entry(policy.encoders[0], home):
        return None
    digest = digest_of_entry(policy.encoders[0])
    return digest if digest and store.find_on_disk(digest) is None else None


def _encoder_of(entry: str, is_written: bool, offered: Encoder, home: FarmHome, tell: Tell) -> Encoder | None:
    """None if the entry is plainly another encoder than the offered one."""
    size, quality, has_name = (
        offered.preprocessing.size,
        offered.quality,
        entry.partition("@")[0] == offered.name,
    )
    if folder := folder_of_entry(entry, home.path):
        fits = not offered.reads_text or image_tower.can_be_made(folder)
        return find_encoder(folder, size, quality) if fits else None
    if (digest := digest_of_entry(entry)) is None:
        return find_encoder(entry, size, quality) if has_name else None
    if (pin := pin_with(digest)) is None:
        folder = store.find(digest) or transport.download_encoder(home, digest, tell, None, offered.digest)
        return find_encoder(folder, size) if folder else None
    if pin.is_tower and not offered.reads_text:
        # A farm that wrote this name accepts the whole network too. The default is for its image tower.
        return find_encoder(entry, size) if has_name and is_written and digest != offered.digest else None
    if digest != offered.digest or pin.is_tower != offered.reads_text:
        return None
    try:
        if store.find_on_disk(digest) is None:
            transport.download_encoder(home, digest, tell)
    except transport.HubDown:
        raise
    except LeafcoopError as error:
        tell(f"{error} Trying the internet instead.")
    return find_encoder(pin.repository, size, quality)
