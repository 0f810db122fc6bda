"""Opaque bytes from the hub to its farms and back, over Flower. Nothing else in leafcoop imports Flower.

    hub train        hub serve's child                farm join's child   farm join
    control  ----->  control ------> superlink
            loopback                    ^
                     tls_listener -> gateway
                          ^------------------ TLS --  supernode  <----->  supervisor
                                                                  pipes

Flower is loaded only in the two children, which exit with their parents. Nothing imported here loads it.
"""

from leafcoop.network.transport.control import ControlClient as ControlClient
from leafcoop.network.transport.control import connect as connect
from leafcoop.network.transport.control import online as online
from leafcoop.network.transport.encoder_download import download_encoder as download_encoder
from leafcoop.network.transport.https_client import enrol as enrol
from leafcoop.network.transport.https_client import request as request
from leafcoop.network.transport.protocol import CONNECTED as CONNECTED
from leafcoop.network.transport.protocol import MAX_MESSAGE as MAX_MESSAGE
from leafcoop.network.transport.protocol import HubDown as HubDown
from leafcoop.network.transport.protocol import NoReply as NoReply
from leafcoop.network.transport.supervisor import run_farm as run_farm
from leafcoop.network.transport.supervisor import run_hub as run_hub
