"""Install leafcoop-lite in an environment of its own, and run the tests that bear on Windows.

    python tests/windows/run.py [pytest's arguments]

Run it with a Windows Python. It needs only the standard library, a network, and the wheel in dist/.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
ENVIRONMENT = Path(os.environ.get("LOCALAPPDATA", ""), "leafcoop-tests")
"""Kept for the next run."""
TESTS = [
    "tests/windows",
    "tests/app/test_guard.py",
    "tests/cli/test_console.py",
    "tests/data/test_decisions.py",
    "tests/network/test_encoder_delivery.py",
    "tests/network/test_enrolment.py",
    "tests/network/test_memory_stick.py",
    "tests/network/transport/test_children.py",
    "tests/privacy/test_ledger_paths.py",
    "tests/test_files_in_use.py",
    "tests/test_permissions.py",
]


def variables() -> dict[str, str]:
    chosen = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # As on Windows without Developer Mode. Wine 8 reports that it has made a link, and makes none.
    chosen["HF_HUB_DISABLE_SYMLINKS"] = "1"
    if timeout := chosen.get("HF_HUB_ETAG_TIMEOUT"):  # a Linux host's may be more than Windows' sockets take
        chosen["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 2_000_000))
    return chosen


def python(*arguments: object) -> None:
    command = [str(each) for each in (ENVIRONMENT / "Scripts/python.exe", *arguments)]
    if code := subprocess.run(command, cwd=ROOT, env=variables()).returncode:
        sys.exit(code)


def main() -> None:
    if sys.platform != "win32":
        sys.exit(f"{sys.executable} is not a Windows Python.")
    wheels = [*ROOT.glob("dist/leafcoop_lite-*.whl")]
    if len(wheels) != 1:
        sys.exit("dist/ must hold one leafcoop_lite wheel: python -m pip wheel --no-deps -w dist ./lite")
    if not (ENVIRONMENT / "Scripts/pip.exe").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    install = "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"
    python("-m", "pip", "uninstall", "--quiet", "--yes", "leafcoop-lite")  # a new wheel has the same version
    python(*install, "--constraint", "constraints.txt", *wheels, "pytest")
    python("-m", "pytest", "-p", "no:cacheprovider", "--durations", 5, *TESTS, *sys.argv[1:])


if __name__ == "__main__":
    main()
