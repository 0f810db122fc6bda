"""The table of a farm's ledger that says which uploads it has helped to unmask."""

import sqlite3
from collections.abc import Collection

from leafcoop.privacy.phones.changes import History
from leafcoop.privacy.phones.uploads import PhoneSum

_TABLE = """CREATE TABLE IF NOT EXISTS phones (
    scope TEXT, phone TEXT, sponsor TEXT NOT NULL, number INTEGER NOT NULL, PRIMARY KEY (scope, phone)
)"""


def phones_in(connection: sqlite3.Connection, scope: str) -> History:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'phones'").fetchone():
        return {}
    rows = connection.execute("SELECT phone, sponsor, number FROM phones WHERE scope = ?", (scope,))
    return {phone: (sponsor, number) for phone, sponsor, number in rows}


def keep_phones(connection: sqlite3.Connection, phones: PhoneSum, farms: Collection[str]) -> None:
    """Only a sponsor that is in the sum has vouched that its phone is revoked."""
    connection.execute(_TABLE)
    revoked, before = set(phones.revoked), phones_in(connection, phones.scope)
    gone = [
        (phones.scope, phone)
        for phone, (sponsor, _) in before.items()
        if phone in revoked and sponsor in farms
    ]
    connection.executemany("DELETE FROM phones WHERE scope = ? AND phone = ?", gone)
    rows = [(phones.scope, each.phone, each.sponsor, each.number) for each in phones.of(farms)]
    connection.executemany("INSERT OR REPLACE INTO phones VALUES (?, ?, ?, ?)", rows)
