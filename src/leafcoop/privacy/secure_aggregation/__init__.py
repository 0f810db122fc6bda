"""The hub learns the sum of the farms' vectors, modulo 2^`bits`, and nothing else about them.

This is the protocol of Bonawitz et al. 2017, "Practical Secure Aggregation for Privacy-Preserving Machine
Learning", with the signatures and the consistency round that hold against a malicious hub. Both sides are
state machines over bytes, and do no I/O.

    stage     each farm sends                                 the hub answers with
    keys      two fresh public keys, a hash of its seed       everyone's, as signed
    shares    shares of its seed and mask key, sealed         the shares sealed for that farm
    upload    vector + own mask ± a mask for each peer        the survivors: those who uploaded
    confirm   its signature on the survivors                  everyone's signatures
    unmask    shares of survivors' seeds, of the rest's keys  nothing: it has the total

With n farms invited and threshold t, up to n - t may drop out. A malicious hub with c colluding farms learns
at most one sum, over at least t - c honest farms, provided that c < 2t - n. So a bare majority withstands a
hub alone (and one farm, if n is even), and t > 2n/3 withstands a hub with a third of the farms. If the hub
follows the protocol, c < t is enough.

Above 50 farms, each deals only with its neighbours in the graph of `neighbours.py`. The stages are the same.
The sum then withstands the session's `colluders`, or a tenth of the farms if the hub did not choose the
graph, and finishes if a tenth drop out.

What voids this, or lies outside it:

- Farms must know each other's signing keys by a route the hub cannot forge. A farm that the hub invented is
  a colluding farm.
- Each attempt at a session may give the hub a sum, even one that it calls aborted, and two sums over
  different survivors give away their difference. Count every `FarmSide.confirm` as a release.
- The sum itself may say much about a farm. With one honest farm in it, it says everything.
- Nothing proves the total to the farms, and a dishonest farm can add what it likes or stop the round.
"""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.privacy.secure_aggregation.farm import FarmSide
from leafcoop.privacy.secure_aggregation.hub import HubSide
from leafcoop.privacy.secure_aggregation.session import (
    MAX_COHORT,
    MAX_COMPLETE,
    STAGES,
    Aborted,
    Refused,
    Session,
)
from leafcoop.privacy.secure_aggregation.sparse_farm import SparseFarmSide
from leafcoop.privacy.secure_aggregation.sparse_hub import SparseHubSide

__all__ = [
    "MAX_COHORT",
    "MAX_COMPLETE",
    "STAGES",
    "Aborted",
    "FarmSide",
    "HubSide",
    "Refused",
    "Session",
    "farm_side",
    "hub_side",
]


def farm_side(session: Session, name: str, signing_key: Ed25519PrivateKey) -> FarmSide:
    return (SparseFarmSide if session.is_sparse else FarmSide)(session, name, signing_key)


def hub_side(session: Session) -> HubSide:
    return (SparseHubSide if session.is_sparse else HubSide)(session)
