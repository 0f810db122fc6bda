"""A farm's dry run and its status."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from leafcoop.config import FIELD, MIN_COHORT, Place, Recipe, make_config
from leafcoop.data.dataset import NoPhotos, training_labels, without_ignored
from leafcoop.data.labels import Labels, read_labels
from leafcoop.data.lists import USUAL_COLUMNS, ColumnNames
from leafcoop.data.summary import announce_farms
from leafcoop.encoders import store
from leafcoop.encoders.pinned import pin_with
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.review import REVIEW, review_shapes
from leafcoop.federation.schedule import build_schedule
from leafcoop.model import storage
from leafcoop.model.doubts import Doubt
from leafcoop.model.provenance import Provenance
from leafcoop.network.documents import is_locked
from leafcoop.network.enrolment import Invitation, fingerprint
from leafcoop.network.farm.deliveries import latest_bulletin
from leafcoop.network.farm.home import LEDGER, LEFT, MODEL, PERSONAL, POLICY, FarmHome, sent_messages
from leafcoop.network.farm.join import LOCK, NEWS, News
from leafcoop.network.farm.participation import PROPOSE, read_own_farm
from leafcoop.network.farm.policy import Policy, digest_of_entry, folder_of_entry, read_policy
from leafcoop.network.farm.review import FarmReview
from leafcoop.privacy.fixed_point import length_of
from leafcoop.privacy.ledger import Ledger
from leafcoop.progress import announce
from leafcoop.records import Frozen
from leafcoop.tasks import Task, task_for, task_of


class Upload(Frozen):
    round: str
    arrays: dict[str, tuple[int, ...]]
    size: int
    """In bytes, in fixed point."""


class Preview(Frozen):
    """What a farm would send in a `oneshot` run."""

    farm: str
    hub: str
    photos: int
    policy: Policy
    without_noise: tuple[Upload, ...]
    with_noise: tuple[Upload, ...]
    problems: tuple[Problem, ...]
    review: tuple[Upload, ...] = ()
    """The last sum of a run without noise, at its largest and with 3 farms."""


class FarmStatus(Frozen):
    farm: str
    hub: str
    fingerprint: str
    enrolled: bool
    running: bool
    news: str | None
    """The last thing that `farm join` said, with its time."""
    peers: dict[str, str]
    """The other farms' fingerprints."""
    policy: Policy
    releases: int
    epsilon: float | None
    """Spent so far for the policy's unit. None once a release gave that unit no guarantee."""
    bytes_sent: int
    model: Path | None
    personal: Path | None
    has_left: bool = False
    provenance: Provenance | None = None
    """Of the shared model."""
    changed_keys: dict[str, datetime] = {}
    """The peers that the hub says have a new computer, and since when."""
    doubts: tuple[Doubt, ...] = ()
    """From the latest run."""


def preview_farm(
    invitation: Place,
    photos: Place,
    *,
    home: Place,
    labels: Place | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Preview:
    """What `join_farm` would send. It does not call the hub, use the invitation or write to `home`."""
    invited, _, count, problems = check_folders(
        invitation, photos, labels, ColumnNames(file_column, label_column), home
    )
    policy = read_policy(Path(home, POLICY)) if Path(home, POLICY).exists() else Policy()
    if not policy.encoders:
        raise LeafcoopError(f"{Path(home, POLICY)} allows no encoder, so this farm would send nothing.")
    task = task_for(invited.labels)
    first, *others = policy.encoders

    def uploads(entry: str, epsilon: float | None) -> tuple[Upload, ...]:
        config = make_config(epsilon=epsilon, quality=FIELD if _is_pinned_tower(entry) else "fast")
        features = _feature_count(entry, Path(home), task)
        plan = plan_for(config, len(invited.labels.names), features, task.name)
        rounds = build_schedule(plan, privacy_for(config, MIN_COHORT, one_computer=False)).rounds
        return tuple(
            Upload(round=r.name, arrays=dict(r.shapes), size=r.bits // 8 * length_of(r.shapes))
            for r in rounds
        )

    if tower := next(filter(_is_pinned_tower, others), None):
        size = sum(each.size for each in uploads(tower, None))
        message = (
            f"The policy also accepts a run with --quality field. Without noise it sends {size:,} bytes: "
            "longer sums, and sums of how well the classes' descriptions fit the photos."
        )
        problems.append(Problem("larger_run", message))
    review = review_shapes(len(invited.labels.names), MIN_COHORT, compared=True, noised=False)
    return Preview(
        farm=invited.farm,
        hub=invited.address,
        photos=count,
        policy=policy,
        without_noise=uploads(first, None),
        with_noise=uploads(first, 1),
        problems=tuple(problems),
        review=(Upload(round=REVIEW, arrays=dict(review), size=8 * length_of(review)),),
    )


def farm_status(home: Place) -> FarmStatus:
    folder = FarmHome.open(Path(home))
    policy = read_policy(folder.path / POLICY)
    ledger = Ledger(folder.path / LEDGER, policy)
    epsilon = ledger.epsilon(policy.unit)
    news = News.read(folder.path / NEWS, "Delete it.") if (folder.path / NEWS).exists() else None
    review, made = FarmReview.latest(folder.path), None
    with suppress(LeafcoopError):
        made = storage.load(folder.path / MODEL).card.provenance
    return FarmStatus(
        farm=folder.identity.name,
        hub=folder.identity.address,
        fingerprint=fingerprint(folder.public_key),
        enrolled=folder.identity.enrolled,
        running=is_locked(folder.path / LOCK),
        news=f"{news.time.astimezone():%Y-%m-%d %H:%M} {news.text}" if news else None,
        peers={name: fingerprint(key) for name, key in folder.peers().items()},
        policy=policy,
        releases=ledger.releases(),
        epsilon=None if epsilon == float("inf") else epsilon,
        bytes_sent=sum(entry.size for entry in sent_messages(folder.path)),
        model=folder.path / MODEL if (folder.path / MODEL).exists() else None,
        personal=folder.path / PERSONAL if (folder.path / PERSONAL).exists() else None,
        has_left=(folder.path / LEFT).exists(),
        provenance=made,
        changed_keys=folder.peer_record().changed,
        doubts=review.doubts if review else (),
    )


def _is_pinned_tower(entry: str) -> bool:
    return bool((pin := pin_with(digest_of_entry(entry) or "")) and pin.is_tower)


def _feature_count(entry: str, home: Path, task: Task) -> int:
    """A pinned encoder need not be on this computer yet."""
    folder = folder_of_entry(entry, home)
    if folder is None and (digest := digest_of_entry(entry)):
        if pin := pin_with(digest):
            return pin.features[task.name]
        if (folder := store.find(digest)) is None:
            raise LeafcoopError(
                f"The sizes of the sums depend on the encoder {entry}, which is not on this computer yet. "
                "Bring it by `leafcoop encoder import`, or join, and it comes from the hub."
            )
    return task.feature_count(find_encoder(folder or entry), Recipe())


def check_folders(
    invitation: Place, photos: Place | None, labels: Place | None, columns: ColumnNames, home: Place
) -> tuple[Invitation, Labels, int, list[Problem]]:
    """Check the folders against the hub's classes before the invitation is spent."""
    invited = Invitation.read(Path(invitation), "Give the file that `leafcoop hub invite` wrote.")
    if (latest := latest_bulletin(Path(home)).labels).names:
        invited = invited.model_copy(update={"labels": latest})
    spellings = read_labels(labels)
    if photos is None:
        return invited, spellings, 0, []
    if Path(home, POLICY).exists() and read_policy(Path(home, POLICY)).sponsor_only:
        message = "No photo is used until you run `leafcoop farm set sponsor_only=false`."
        return invited, spellings, 0, announce([Problem("sponsor_only", message)])
    try:
        return invited, spellings, *_count_usable(Path(photos), columns, invited, spellings)
    except NoPhotos as error:
        if columns != USUAL_COLUMNS:  # a flag was probably mistyped
            raise
        # To stay away would tell the hub that the farm has nothing, which noise is there to hide.
        message = (
            f"This farm has no photo to train on. {error} Until that is put right, it sends only noise in a "
            "run with --epsilon, which spends its budget, and refuses any other run."
        )
        return invited, spellings, 0, announce([Problem("empty_farm", message)])


def _count_usable(
    photos: Path, columns: ColumnNames, invited: Invitation, spellings: Labels
) -> tuple[int, list[Problem]]:
    known = invited.labels.merged(spellings)
    farm = read_own_farm(photos, columns)
    announce_farms([farm], known)
    farm = without_ignored(farm, known)
    if (task := task_for(invited.labels)) is not task_of([farm]):
        raise NoPhotos(f"This hub trains on {task.name}, so {photos} needs {task.layout}.")
    if not task.per_photo:
        return len(farm.photos), list(farm.problems)
    found = training_labels([farm])[farm.name]
    unknown = sorted(name for name in found if known.resolve(name) not in invited.labels.names)
    cure = f"The hub's classes are {', '.join(invited.labels.names)}. Join spellings to them by --labels."
    if len(unknown) == len(found):
        raise NoPhotos(f"{photos} has no photo of a class that the hub knows. {cure}")
    problems = (
        [Problem("unknown_labels", f"Left out: {', '.join(unknown)}. {cure} {PROPOSE}")] if unknown else []
    )
    count = sum(photo.label in found and photo.label not in unknown for photo in farm.photos)
    return count, [*farm.problems, *problems]
