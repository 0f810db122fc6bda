"""The child of `hub serve`: SuperLink, with the gateway before it for farms and the desk for the hub."""

import asyncio
import socket
import ssl
from pathlib import Path

from leafcoop.errors import LeafcoopError
from leafcoop.network.enrolment import host_and_port
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.link.desk import Desk
from leafcoop.network.link.doorway import Doorway
from leafcoop.network.link.errands import Errands
from leafcoop.network.link.fleet import Fleet
from leafcoop.network.link.frames import Kind
from leafcoop.network.link.gateway import Gateway
from leafcoop.network.link.lifeline import Parent
from leafcoop.network.link.superlink import SuperLink
from leafcoop.network.link.terms import FOLDER


def main(parent: Parent, folder: str) -> None:
    try:
        asyncio.run(_serve(parent, HubFolder.open(Path(folder))))
    except LeafcoopError as error:
        parent.leave(Kind.FAILED, str(error))


async def _serve(parent: Parent, hub: HubFolder) -> None:
    hub.farm_records()
    tls, listener = _tls(hub), _listener(hub)
    superlink = SuperLink()
    errands = Errands(hub, superlink)
    doorway = Doorway(Gateway(hub, Fleet(superlink, errands)), tls)
    async with await Desk(errands).open(hub.path / FOLDER):
        parent.send(Kind.READY)
        await doorway.serve(listener)


def _tls(hub: HubFolder) -> ssl.SSLContext:
    certificate, key = hub.path / hub.settings.certificate, hub.path / hub.settings.key
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise LeafcoopError(
            f"Cannot load the certificate {certificate} with the key {key}: {error.strerror}. Restore them."
        ) from error
    return context


def _listener(hub: HubFolder) -> socket.socket:
    host, port = host_and_port(hub.settings.listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        both = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server((host, port), family=family, backlog=512, dualstack_ipv6=both)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise LeafcoopError(
            f"Cannot listen on {hub.settings.listen}: {cause}. "
            f"Stop whatever uses that port, or change `listen` in {hub.path / 'hub.json'}."
        ) from error
