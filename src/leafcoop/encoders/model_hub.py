"""Fetching an encoder from the Hugging Face model hub, or from its client's cache."""

import json
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from leafcoop.encoders.manifest import CONFIG, PREPROCESSOR, WEIGHTS
from leafcoop.errors import LeafcoopError, first_line
from leafcoop.installation import PackageMissing, require

# Code and pickled weights are never fetched.
_FILES = [CONFIG, PREPROCESSOR, "model*.safetensors", "model.safetensors.index.json"]
_ANSWER_SECONDS = 10.0


def cached(repository: str, revision: str | None) -> Path | None:
    """The folder in the client's cache. The network is not asked."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")  # it tells Windows users to run as admin
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(repository, WEIGHTS, revision=revision)
    return (
        Path(weights).parent
        if isinstance(weights, str) and Path(weights).with_name(CONFIG).is_file()
        else None
    )


def fetch(repository: str, revision: str | None) -> Path:
    """A copy already on this computer is used without asking the network: farms have poor links."""
    try:
        return cached(repository, revision) or _download(repository, revision)
    except PackageMissing:
        raise
    except Exception as error:  # the hub client passes on its HTTP library's errors, which share no base
        raise LeafcoopError(
            f"Cannot fetch the encoder {repository} ({first_line(error)}). Check its name and the "
            "connection, or give a folder that holds it by --encoder. To bring it on a memory stick, see "
            "`leafcoop encoder --help`."
        ) from error


def has_preprocessor(folder: Path, repository: str, revision: str | None) -> bool:
    """Another program may have cached only the weights. The client remembers a file that does not exist."""
    if revision and not (folder / PREPROCESSOR).is_file():
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if try_to_load_from_cache(repository, PREPROCESSOR, revision=revision) is None:
            with suppress(Exception):  # see `fetch`; the caller warns
                hf_hub_download(repository, PREPROCESSOR, revision=revision)
    return (folder / PREPROCESSOR).is_file()


def fetch_file(repository: str, revision: str, name: str) -> Path:
    """One that `fetch` leaves out."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # see `fetch`
        raise LeafcoopError(
            f"Cannot fetch {name} of {repository} ({first_line(error)}). Check the connection."
        ) from error


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import constants, get_session, hf_hub_download, snapshot_download

    try:
        # The client lists a repository with no timeout, and a firewall may drop packets in silence.
        get_session().head(constants.ENDPOINT, timeout=_ANSWER_SECONDS, follow_redirects=False)
    except Exception:
        with suppress(FileNotFoundError):  # `cached` does not know weights in several files
            return Path(
                snapshot_download(repository, revision=revision, allow_patterns=_FILES, local_files_only=True)
            )
        raise
    if find_spec("torch") is None:  # on a poor link, weights that cannot be run are dear
        from leafcoop.encoders.weights import LAYOUTS  # here, since an idle farm loads no NumPy

        config = json.loads(Path(hf_hub_download(repository, CONFIG, revision=revision)).read_bytes())
        if config.get("model_type") not in LAYOUTS:
            require("torch")
    return Path(snapshot_download(repository, revision=revision, allow_patterns=_FILES))
