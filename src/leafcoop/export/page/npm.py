"""The page's JavaScript libraries. Each comes from npm, once, into the cache."""

import base64
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from leafcoop.atomic import write_atomically
from leafcoop.config import cache_folder
from leafcoop.errors import LeafcoopError

_NPM_DEFAULT = "https://registry.npmjs.org"
_SECONDS = 1800


class EngineUnavailable(LeafcoopError):
    """The page cannot be made. The model itself is not affected."""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    integrity: str
    members: Mapping[str, str]
    """From a path in the package to its name in the page's folder."""

    @property
    def archive_name(self) -> str:
        return f"{self.name}-{self.version}.tgz"

    def files(self) -> dict[str, bytes]:
        with tarfile.open(fileobj=io.BytesIO(self.archive())) as package:
            wanted = ((each.name, package.extractfile(each)) for each in package if each.name in self.members)
            return {self.members[name]: file.read() for name, file in wanted if file}

    def archive(self) -> bytes:
        """From the cache, if it is whole there."""
        path = cache_folder() / self.archive_name
        if path.is_file() and integrity(data := path.read_bytes()) == self.integrity:
            return data
        try:
            npm = shutil.which("npm")
            data = _packed_by(npm, self) if npm else _downloaded(self)
            if integrity(data) != self.integrity:
                raise OSError("the registry sent a file with the wrong hash")
        except (OSError, subprocess.TimeoutExpired) as error:
            raise EngineUnavailable(
                f"The phone page needs {self.name} {self.version} from the npm registry, and it could not be "
                f"fetched: {error}. Check the connection and npm's `registry` "
                f"setting; or run `npm pack {self.name}@{self.version}` on another computer, and copy the "
                f"result to {path}."
            ) from None
        write_atomically(path, data)
        return data


def integrity(data: bytes) -> str:
    """A hash in the form that npm publishes and that browsers check."""
    return "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()


def _packed_by(npm: str, package: Package) -> bytes:
    """npm alone knows all of its configuration: the registry, logins, proxies and certificates."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = ["--ignore-scripts", "--no-update-notifier", "--loglevel=error", "--fetch-retries=0"]
        command = [npm, "pack", f"{package.name}@{package.version}", "--pack-destination", folder, *quiet]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
        if done.returncode:
            raise OSError("; ".join(done.stderr.splitlines()[:3]) or "npm failed")
        return (Path(folder) / package.archive_name).read_bytes()


def _downloaded(package: Package) -> bytes:
    """For the many computers that have Python and no Node.js."""
    import httpx

    registry = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    registry = (registry or _registry_in_npmrc() or _NPM_DEFAULT).rstrip("/")
    address = f"{registry}/{package.name}/-/{package.archive_name}"
    try:
        response = httpx.get(address, follow_redirects=True, timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(str(error) or type(error).__name__) from None
    if not response.is_success:  # httpx's own message would show a password in the address
        raise OSError(f"the registry answered {response.status_code}")
    return response.content


def _registry_in_npmrc() -> str | None:
    for path in (Path(".npmrc"), Path.home() / ".npmrc"):
        lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
        for key, _, value in (line.partition("=") for line in reversed(lines)):
            if key.strip() == "registry":
                return value.strip().strip("\"'")
    return None
