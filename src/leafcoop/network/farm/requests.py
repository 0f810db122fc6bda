"""What a farm does between runs: change its policy, propose a class, or leave."""

import os
from pathlib import Path

from pydantic import ValidationError

from leafcoop.atomic import remove_file, write_atomically
from leafcoop.config import Place, checking_flags
from leafcoop.data.labels import name_key
from leafcoop.errors import LeafcoopError, printable
from leafcoop.network import transport
from leafcoop.network.departure import Departure, Notice, sign_consent
from leafcoop.network.documents import make_private_folder
from leafcoop.network.enrolment import Proposal
from leafcoop.network.farm.home import LEDGER, LEFT, POLICY, FarmHome, is_home
from leafcoop.network.farm.policy import Policy, change_policy, read_policy, write_template
from leafcoop.network.farm.review import FarmReview
from leafcoop.network.transport.protocol import LEAVE_ROUTE, PROPOSE_ROUTE


def set_policy(home: Place, **settings: object) -> Policy:
    """Change these settings in the farm's policy file. None restores a default. It may precede joining."""
    if not is_home(Path(home)):
        make_private_folder(Path(home), {POLICY, LEDGER})
    for key, folder in settings.items():
        if name_key(key) == "scouting" and isinstance(folder, str | os.PathLike):
            settings[key] = str(path := Path(folder).expanduser().absolute())
            if not path.is_dir():
                raise LeafcoopError(f"scouting: {printable(path)} is not a folder. Check the path.")
    write_template(path := Path(home, POLICY))
    return change_policy(path, settings)


def propose_class(home: Place, name: str) -> None:
    """Ask the hub to add a class. The hub learns its name, and which farm asked."""
    with checking_flags():
        proposal = Proposal(name=name.strip())
    transport.request(FarmHome.open(Path(home)), PROPOSE_ROUTE, proposal)


def would_accept(home: Place) -> bool:
    """Unless the farm's policy says in writing that its sums must stay hidden."""
    policy = read_policy(FarmHome.open(Path(home)).path / POLICY)
    written = policy.if_gone or policy.on_change
    return written != "wait" and (policy.if_gone == "accept" or policy.written_changed_cohort is not False)


def leave_hub(home: Place, *, accept: bool | None = None) -> Departure:
    """Leave for good. With `accept`, the others go on without noise, which shows the hub this farm's sums."""
    folder = FarmHome.open(Path(home))
    name, accept = folder.identity.name, would_accept(home) if accept is None else accept
    notice = Notice(consent=sign_consent(name, folder.signing_key) if accept else None)
    had_left = (folder.path / LEFT).exists()
    write_atomically(folder.path / LEFT, b"")  # first, as the hub turns a running `farm join` away at once
    try:
        departure = Departure.model_validate_json(transport.request(folder, LEAVE_ROUTE, notice))
    except LeafcoopError:
        if not had_left:
            remove_file(folder.path / LEFT)
        raise
    except ValidationError:
        raise LeafcoopError(
            "The hub's answer is malformed. Ask its coordinator whether the farm has left."
        ) from None
    if (review := FarmReview.latest(folder.path)) and review.sole_classes is not None:
        return departure.model_copy(update={"classes": review.sole_classes, "is_certain": True})
    return departure
