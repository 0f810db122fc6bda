"""Carrying an encoder to a computer that can download it from nowhere."""

import shutil
from pathlib import Path

from leafcoop.atomic import write_atomically, writes_in_out
from leafcoop.config import Place
from leafcoop.data.lists import is_hidden
from leafcoop.encoders import store
from leafcoop.encoders.manifest import CONFIG, WEIGHTS, File, Manifest
from leafcoop.encoders.pinned import pin_named, pin_with
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.network.farm.home import POLICY
from leafcoop.network.farm.policy import BY_DIGEST, Policy, digest_of_entry, read_policy
from leafcoop.records import Frozen

_COPY_AGAIN = (
    "Write it to a new folder with `leafcoop encoder export`, and eject the stick before you pull it out."
)


class EncoderCopy(Frozen):
    folder: Path
    name: str
    """What a policy's `encoders` lists to accept it: a pinned encoder's name, or `sha256:` and a digest."""
    digest: str
    size: int
    """In bytes."""


@writes_in_out
def export_encoder(*, out: Place, encoder: Place | None = None, quality: str = "fast") -> EncoderCopy:
    """Write an encoder's files in the folder `out`. It is fetched if this computer lacks it."""
    found, target = find_encoder(encoder, None, quality), Path(out)
    # `folder` may give a received copy of the same weights, with another preprocessor.
    source = Path(found.name) if Path(found.name).is_absolute() and not found.reads_text else found.folder()
    if source is None:
        raise LeafcoopError(f"--encoder {found.name} has no files, so there is nothing to carry.")
    manifest = Manifest.of(source)
    if (
        pin := pin_named(f"{found.name}@{found.revision}", towers=found.reads_text)
    ) and manifest.digest != pin.digest:
        raise LeafcoopError(
            f"The copy of {pin.repository} at {source} is damaged. Remove that model from Hugging Face's "
            "cache, and it will be fetched again."
        )
    manifest.check_size()
    for path in sorted(target.iterdir()):
        is_own = path.name in manifest.files and File.at(path) == manifest.files[path.name]
        if not (is_own or is_hidden(path.name)):
            raise LeafcoopError(
                f"--out {out} already holds {path.name}. Name a new folder, such as {target / 'encoder'}."
            )
    for name in manifest.files:
        write_atomically(target / name, (source / name).read_bytes())
    return _described(target, manifest)


def import_encoder(folder: Place, *, home: Place | None = None) -> EncoderCopy:
    """Keep the encoder in `folder` for every command on this computer.

    It must be a pinned one or, given a farm's `home`, one whose digest the policy there accepts.
    """
    source = Path(folder)
    if missing := [name for name in (CONFIG, WEIGHTS) if not (source / name).is_file()]:
        raise LeafcoopError(
            f"{source} has no {missing[0]}. Give the folder that `leafcoop encoder export` wrote."
        )
    manifest = Manifest.of(source)
    _check_accepted(source, manifest, None if home is None else Path(home, POLICY))
    manifest.check_size()
    if kept := store.find(manifest.digest):
        return _described(kept, manifest)
    with store.receiving(manifest, "folder") as partial:
        for name in manifest.files:
            shutil.copyfile(source / name, partial / name)
        try:
            return _described(store.keep(partial, manifest), manifest)
        except store.Damaged as error:
            raise LeafcoopError(f"{error} {_COPY_AGAIN}") from None


def _check_accepted(source: Path, manifest: Manifest, policy: Path | None) -> None:
    pin = pin_with(manifest.digest)
    if policy is None:
        if pin:
            return
        raise LeafcoopError(
            f"{source} holds none of leafcoop's own encoders, so it may be damaged. {_COPY_AGAIN} If it is "
            "another encoder that your farm's policy accepts, add --home."
        )
    entries = (read_policy(policy) if policy.exists() else Policy()).encoders
    if manifest.digest in map(digest_of_entry, entries):
        return
    if pin:
        raise LeafcoopError(
            f'This farm\'s policy does not accept {pin.repository}. To accept it, add "{pin.repository}" '
            f"to `encoders` in {policy}."
        )
    # Its digest is not shown: whoever pasted that into the policy would accept a damaged copy.
    raise LeafcoopError(
        f"{source} holds no encoder that this farm's policy accepts, so it may be damaged. {_COPY_AGAIN} If "
        f'it is meant to be another encoder, ask the hub\'s coordinator for its "{BY_DIGEST}" line, and add '
        f"that to `encoders` in {policy}."
    )


def _described(folder: Path, manifest: Manifest) -> EncoderCopy:
    pin = pin_with(manifest.digest)
    name = pin.repository if pin else BY_DIGEST + manifest.digest
    return EncoderCopy(folder=folder, name=name, digest=manifest.digest, size=manifest.size)
