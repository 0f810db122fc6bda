"""A sponsor's commands: invite a phone, list its phones, and revoke one."""

import io
import os
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import segno
from PIL import Image
from pydantic import ValidationError

from leafcoop.atomic import check_links, write_atomically
from leafcoop.config import MAX_PHONES, MIN_COHORT, Place
from leafcoop.data.labels import name_key
from leafcoop.data.own_files import encode_marked
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.network import transport
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.farm.sponsor import Sponsored, SponsoredPhone, editing_sponsored, read_sponsored
from leafcoop.network.phones.messages import PhoneAtHub, PhoneRequest, PhonesAtHub, Standing
from leafcoop.network.transport.protocol import PHONES_ROUTE
from leafcoop.privacy.phones import masks
from leafcoop.privacy.phones.uploads import phone_id, ticket_of
from leafcoop.records import Frozen

_MAX_NAME = 64


@dataclass(frozen=True)
class PhoneCode:
    """Whoever opens the `link` first becomes that phone, so show it to nobody else."""

    name: str
    link: str
    notes: tuple[str, ...] = ()

    def picture(self) -> bytes:
        """As PNG."""
        segno.make_qr(self.link).save(buffer := io.BytesIO(), "png", scale=8)
        with Image.open(buffer) as picture:
            return encode_marked(picture, "PNG")  # so that it is never taken for a photo

    def text(self) -> str:
        """To be printed white on black."""
        segno.make_qr(self.link).terminal(buffer := io.StringIO(), compact=True)
        return buffer.getvalue()


class Phone(Frozen):
    name: str
    id: str
    """How the hub's messages name it."""
    invited: datetime
    hidden_among: int
    standing: Standing | None
    """This and the rest are None where the hub could not be asked."""
    uploaded: datetime | None = None
    summed: bool | None = None
    waiting: bool | None = None

    @property
    def use(self) -> str:
        """In words."""
        if self.summed:
            return "in use, and newer ones wait" if self.waiting else "in use"
        return "wait for a run with enough phones" if self.waiting else ""


class Phones(Frozen):
    phones: tuple[Phone, ...]
    problems: tuple[Problem, ...] = ()


def sponsor_phone(
    home: Place, name: str, *, out: Place | None = None, hidden_among: int = MIN_COHORT
) -> PhoneCode:
    """A QR code that makes one phone a member. `out` is a PNG file for it.

    The phone's uploads wait until `hidden_among` phones, itself included, have new ones.
    """
    folder, name = FarmHome.open(Path(home)), name.strip()
    if not (name.isprintable() and name_key(name) and len(name) <= _MAX_NAME):
        raise LeafcoopError(f"A phone's name is 1 to {_MAX_NAME} letters or digits, such as its owner's.")
    if not 1 <= hidden_among <= MAX_PHONES:
        raise LeafcoopError(f"--hidden-among {hidden_among}: give from 1 to {MAX_PHONES:,} phones.")
    if out is not None:
        check_links(Path(out))
        if Path(out).suffix.lower() != ".png" or Path(out).exists():
            raise LeafcoopError(f"--out {printable(Path(out))}: name a new file that ends in .png.")
    secret = os.urandom(masks.SECRET_SIZE)
    phone = phone_id(ticket_of(secret))
    with editing_sponsored(folder.path) as own:
        if earlier := _named(own, name):
            if _ask(folder, PhoneRequest()).phones.get(earlier, _UNKNOWN).standing == "enrolled":
                raise LeafcoopError(
                    f"The phone {name} has joined already. Choose another name, or revoke it."
                )
            _ask(folder, PhoneRequest(revoke=earlier))
            del own.phones[earlier]
        page = _ask(folder, PhoneRequest(add=phone, least=hidden_among)).page
        invited = datetime.now(UTC).replace(microsecond=0)
        own.phones[phone] = SponsoredPhone(name=name, secret=secret, least=hidden_among, invited=invited)
    notes = (f"The earlier code for {name} no longer works.",) if earlier else ()
    parts = secret, masks.public_half(own.key), folder.identity.name.encode()
    fields = [urlsafe_b64encode(each).decode().rstrip("=") for each in parts]
    # A browser sends the server nothing of what follows the #.
    code = PhoneCode(name, f"{page}#join=1.{'.'.join(fields)}.{hidden_among}", notes)
    if out is not None:
        write_atomically(Path(out), code.picture(), secret=True)
    return code


def list_phones(home: Place) -> Phones:
    """The phones that this member sponsors, with what the hub says of each."""
    return _listing(FarmHome.open(Path(home)), PhoneRequest())


def revoke_phone(home: Place, name: str) -> Phones:
    """Take a phone, by its name or its id, out of every later run. That holds even if the hub is away."""
    folder = FarmHome.open(Path(home))
    with editing_sponsored(folder.path) as own:
        if (phone := _named(own, name)) is None:
            names = ", ".join(each.name for each in own.phones.values() if not each.revoked)
            raise LeafcoopError(f"This farm has no phone {printable(name)}. It has: {names or 'none'}.")
        own.phones[phone] = own.phones[phone].model_copy(update={"revoked": True, "secret": b""})
    return _listing(folder, PhoneRequest(revoke=phone))


_UNKNOWN = PhoneAtHub(standing="expired")


def _named(own: Sponsored, name: str) -> str | None:
    active = {phone: each for phone, each in own.phones.items() if not each.revoked}
    by_name = (phone for phone, each in active.items() if name_key(each.name) == name_key(name))
    return next(by_name, None) or next((phone for phone in active if phone[:8] == name.lower()), None)


def _ask(home: FarmHome, request: PhoneRequest) -> PhonesAtHub:
    try:
        return PhonesAtHub.model_validate_json(transport.request(home, PHONES_ROUTE, request))
    except ValidationError:
        raise LeafcoopError("The hub's answer about phones is malformed. Tell its coordinator.") from None


def _listing(home: FarmHome, request: PhoneRequest) -> Phones:
    own, at_hub, problems = read_sponsored(home.path), None, []
    try:
        at_hub = _ask(home, request).phones if own.phones else {}
    except LeafcoopError as error:
        problems.append(Problem("hub_not_asked", f"This is only what this computer knows. {error}"))
    rows = []
    for phone, each in own.phones.items():
        said = {"standing": None} if at_hub is None else at_hub.get(phone, _UNKNOWN).model_dump()
        known = {"name": each.name, "id": phone[:8], "invited": each.invited, "hidden_among": each.least}
        rows.append(Phone.model_validate(known | said | ({"standing": "revoked"} if each.revoked else {})))
    return Phones(phones=tuple(rows), problems=tuple(problems))
