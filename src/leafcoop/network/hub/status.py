"""What `hub status` says."""

from collections import Counter
from contextlib import suppress

from leafcoop.network import transport
from leafcoop.network.documents import is_locked
from leafcoop.network.enrolment import fingerprint
from leafcoop.network.hub.folder import HubFolder, Standing
from leafcoop.network.hub.kept_models import KeptModel, KeptModels
from leafcoop.network.hub.phones.page_settings import read_page_settings
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.network.hub.publishing import lacking_model
from leafcoop.network.hub.run_record import Run, RunRecord
from leafcoop.records import Frozen

TRAIN_LOCK = "train.lock"


class FarmStanding(Frozen):
    standing: Standing
    connected: bool
    fingerprint: str | None
    bytes_from: int
    bytes_to: int
    """In the latest run."""
    left_out: str | None
    has_model: bool = False
    """The published one."""
    phones: int = 0
    """That it sponsors, and that have joined."""


class HubStatus(Frozen):
    address: str
    serving: bool
    training: bool
    run: str | None
    stage: str | None
    farms: dict[str, FarmStanding]
    models: tuple[KeptModel, ...] = ()
    proposals: dict[str, tuple[str, ...]] = {}
    """Classes that the list lacks, and the farms that ask for each."""
    page: str | None = None
    """The address of the phone page."""


def status_of(hub: HubFolder) -> HubStatus:
    online = None
    with suppress(transport.HubDown):
        online = transport.online(hub)
    record = run.record if (run := Run.latest(hub.path)) else None
    kept, lacking = KeptModels(hub.path), lacking_model(hub)
    served = hub.roster().keys() - lacking if kept.publication().model else set()
    phones = PhoneRecords(hub.path).everyone().values()
    sponsors = Counter(each.sponsor for each in phones if each.standing == "enrolled")
    return HubStatus(
        address=hub.settings.address,
        serving=online is not None,
        training=is_locked(hub.path / TRAIN_LOCK),
        run=record.offer.run if record else None,
        stage=_stage_of(record, kept) if record else None,
        farms={
            name: FarmStanding(
                standing=farm.standing,
                connected=name in (online or ()),
                fingerprint=fingerprint(farm.signing_key) if farm.signing_key else None,
                bytes_from=record.bytes_from.get(name, 0) if record else 0,
                bytes_to=record.bytes_to.get(name, 0) if record else 0,
                left_out=record.left_out.get(name) if record else None,
                has_model=name in served,
                phones=sponsors[name],
            )
            for name, farm in hub.farm_records().items()
        },
        models=tuple(kept.listing()),
        proposals=hub.proposals(),
        page=page.url if (page := read_page_settings(hub.path)) else None,
    )


def _stage_of(record: RunRecord, kept: KeptModels) -> str:
    return "finished" if record.closed and record.offer.run in kept.publication().history else record.stage
