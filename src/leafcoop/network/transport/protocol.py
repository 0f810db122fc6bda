"""The limits, timeouts and failures that the hub's side and the farm's side share.

The sizes and times are for a link of 256 kbit/s with 300 ms of delay and 2% loss. Flower moves two chunks at
a time, so each gets about 15 kB/s and takes 17 s. That is a seventh of TRANSFER_SECONDS, and a tenth of the
180 s that SuperLink allows between two chunks of one reply. A failed chunk is sent again alone.
"""

from dataclasses import dataclass

from leafcoop.errors import LeafcoopError

FOLDER = "link"
"""Inside a hub's folder or a farm's home. It holds nothing that needs a backup."""
CONTROL_FILE = "desk.json"
"""The control API's port and secrets."""
ENROL_ROUTE = "/v1/leafcoop/enrol"
LEAVE_ROUTE = "/v1/leafcoop/leave"
PROPOSE_ROUTE = "/v1/leafcoop/propose"
PHONES_ROUTE = "/v1/leafcoop/phones"
ENCODER_ROUTE = "/v1/leafcoop/encoders/"
"""Then a digest, for the manifest; or a digest, a slash and a name in that manifest, for the file."""
TRANSIENT_STATUSES = {408, 425, 429, 502, 503, 504}

CHUNK_BYTES = 256 * 1024
MAX_MESSAGE = 1024**3
MAX_BODY = 1024**2
"""Of one HTTP request or response: a chunk, or the list of the largest message's chunks."""

TRANSFER_SECONDS = 120.0
LONG_POLL_SECONDS = 20.0
KEEP_ALIVE_SECONDS = 60
OFFLINE_SECONDS = 60.0
"""Without a request of any kind. Heartbeats come every 20 s, on a connection of their own."""
CONNECTED = "connected"
"""The state that `run_farm` tells once the hub has answered."""


class HubDown(LeafcoopError):
    """The hub cannot be reached now. Trying again later may work."""


@dataclass(frozen=True)
class NoReply:
    """In place of a reply. The cause completes a sentence that starts with the farm's name."""

    cause: str
