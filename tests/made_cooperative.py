"""Real hub and farm folders, over a transport that is a function call and can be made to fail."""

import copy
import shutil
import time
from contextlib import contextmanager

import pytest

import leafcoop
from leafcoop.data.labels import Labels
from leafcoop.network import messages, transport
from leafcoop.network.certificates import public_pem
from leafcoop.network.enrolment import Invitation
from leafcoop.network.farm.agent import FarmAgent
from leafcoop.network.farm.enrolling import set_up
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.hub import requests
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.publishing import Publisher
from leafcoop.network.hub.results import set_up_publishing
from leafcoop.network.hub.serving import deliver_result_late
from leafcoop.network.messages import Question, unpack
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.ledger import Ledger

CLASSES = "[labels]\nrust = []\nhealthy = []\nmildew = []\n"


class Cooperative:
    def __init__(self, folder, photos, encoder, labels=CLASSES):
        (folder / "labels.toml").write_text(labels)
        self.hub = leafcoop.Hub.init(folder / "hub", address="127.0.0.1:1", labels=folder / "labels.toml")
        self.folder, self.photos, self.encoder = folder, {each.name: each for each in photos}, encoder
        self.homes, self.agents, self.away, self.said = {}, {}, set(), []
        self.before = lambda name, question: None
        self.after = lambda name, question, reply: reply
        self.store = store = HubFolder.open(folder / "hub")
        for name in self.photos:
            invitation = store.invite(name, folder / f"{name}.invite", 1)
            self.homes[name] = FarmHome.prepare(folder / "homes" / name, invitation)
            store.admit(self.homes[name].application(invitation))
            self.policy(name)
            self.restart(name)

    def copy(self, folder):
        """The same hub and farms as they are now, in another folder."""
        twin = copy.copy(self)
        twin.folder, twin.photos = shutil.copytree(self.folder, folder), dict(self.photos)
        twin.hub, twin.store = leafcoop.Hub(folder / "hub"), HubFolder.open(folder / "hub")
        twin.homes = {name: FarmHome.open(folder / "homes" / name) for name in self.homes}
        twin.agents, twin.away, twin.said = {}, set(), []
        for name in twin.homes:
            twin.restart(name)
        return twin

    def in_place_of_the_transport(self, monkeypatch):
        monkeypatch.setattr(transport, "online", self.online)
        monkeypatch.setattr(transport, "connect", contextmanager(lambda hub: iter([self])))
        monkeypatch.setattr(transport, "request", self.request)
        monkeypatch.setattr(FarmConnections, "pause", lambda self, waited: time.sleep(0.01))
        return self

    def join(self, photos, *, again=False, home=None, **chosen):
        """As `farm join` does. Returns what the farm is told."""
        name, path = photos.name, self.folder / f"{photos.name}.invite"
        self.hub.invite(name, out=path, again=again)
        invitation, home = Invitation.read(path, ""), self.folder / "homes" / (home or name)
        leafcoop.set_policy(home, encoders=str(self.encoder))
        home = FarmHome.prepare(home, invitation)
        told = set_up(home, invitation, chosen)
        self.store.admit(home.application(invitation))
        self.photos[name], self.homes[name] = photos, home.as_enrolled()
        self.restart(name)
        return " ".join(told)

    def set(self, *names, **settings):
        for name in names or self.homes:
            leafcoop.set_policy(self.homes[name].path, **settings)

    def request(self, home, route, body):
        answer = requests.ROUTES[route]
        return answer(
            self.store, public_pem(home.node_key.public_key()).decode(), body.model_dump_json().encode()
        )

    def serve(self):
        """What `hub serve` does between runs, until no farm is at work."""
        set_up_publishing(self.store)
        deliver_result_late(self.store, self.said.append, set())
        publisher = Publisher(self.store, self.said.append)
        while publisher.deliver():
            time.sleep(0.01)

    def run_at(self, name, folder="model"):
        return leafcoop.load(self.homes[name].path / folder).card.provenance.run

    def policy(self, name, text=""):
        encoders = "" if "encoders" in text else f"encoders = ['{self.encoder}']"
        (self.homes[name].path / "policy.toml").write_text(f"{encoders}\n{text}")

    def restart(self, name):
        self.agents[name] = FarmAgent(self.homes[name], self.photos[name], Labels(), self.said.append)

    def online(self, hub=None):
        return (self.agents.keys() - self.away) & self.store.roster().keys()

    def ask(self, messages, seconds, max_reply):
        for name, message in messages.items():
            question, _ = unpack(Question, message)
            self.before(name, question)
            if name in self.away:
                yield name, transport.NoReply("is offline")
            else:
                reply = self.after(name, question, self.agents[name].answer(message))
                assert isinstance(reply, transport.NoReply) or len(reply) <= max_reply
                yield name, reply

    def train(self, out="model", **flags):
        return self.hub.train(out=self.folder / out, encoder=self.encoder, **{"deadline": 1, **flags})

    def once(self, stage, act, *, after=False, skip=0):
        """Do `act` around the last farm's answer, the first time after `skip` that `stage` comes."""
        left = [skip]

        def hook(name, question, reply=None):
            if name == "west" and stage in (question.stage, question.kind):
                left[0] -= 1
                if left[0] == -1:
                    return act()
            return reply

        setattr(self, "after" if after else "before", hook)

    def releases(self):
        return [
            Ledger(home.path / "ledger.sqlite", PrivacyLimits()).releases() for home in self.homes.values()
        ]


def as_released(kind, message):
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr(messages, "VERSION", 1)
        return messages.unpack(kind, message)
