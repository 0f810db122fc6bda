"""The on-disk cache of embeddings.

SQLite's transactions make it safe against a kill and against several runs at once. Nothing in it is
irreplaceable, so a new format takes a new file name and needs no migration.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from leafcoop.errors import LeafcoopError
from leafcoop.sums import Array

FILE_NAME = "embeddings-1.sqlite"


@dataclass(frozen=True, slots=True)
class Entry:
    features: Array
    fingerprint: bytes


@dataclass(frozen=True)
class Cache:
    connection: sqlite3.Connection
    recipe: bytes
    """Stands for the encoder's weights, the preprocessing and the kind of fingerprint."""

    def get(self, digest: bytes) -> Entry | None:
        query = "SELECT features, fingerprint FROM photos WHERE key = ?"
        rows = self.connection.execute(query, (self.recipe + digest,)).fetchall()
        return Entry(np.frombuffer(rows[0][0], "<f4"), rows[0][1]) if rows else None

    def put(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        """Where another run got there first its entry stands, so that all runs see the same features."""
        rows = [(self.recipe + key, e.features.astype("<f4").tobytes(), e.fingerprint) for key, e in entries]
        with self.connection:
            self.connection.executemany("INSERT OR IGNORE INTO photos VALUES (?, ?, ?)", rows)


def cache_folder() -> Path:
    return Path(os.environ.get("LEAFCOOP_CACHE") or platformdirs.user_cache_dir("leafcoop"))


@contextmanager
def open_cache(recipe: bytes | None) -> Iterator[Cache]:
    """Without a recipe, entries last only as long as the block."""
    path = cache_folder() / FILE_NAME
    cure = "Delete it, or set LEAFCOOP_CACHE to a folder that you can write to and that has room."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # it holds a thumbnail of each photo
    except OSError as error:
        raise LeafcoopError(f"Cannot create the cache {path}: {error.strerror}. {cure}") from error
    try:
        with closing(sqlite3.connect(path if recipe else "", timeout=120)) as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS photos (key BLOB PRIMARY KEY, features BLOB, fingerprint BLOB)"
            )
            yield Cache(connection, recipe or b"")
    except sqlite3.Error as error:
        raise LeafcoopError(f"Cannot use the cache {path}: {error}. {cure}") from error
