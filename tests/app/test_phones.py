"""An office sponsors phones in the app."""

from made_cooperative import Cooperative

import leafcoop
from leafcoop.network.farm.join import JOINED, Joined
from leafcoop.network.hub.phones.page_settings import SETTINGS, PageSettings


def test_an_office_makes_a_code_sees_its_phone_and_revokes_it(app, tab, encoder, tmp_path, monkeypatch):
    coop = Cooperative(tmp_path, [], encoder).in_place_of_the_transport(monkeypatch)
    PageSettings(url="leaf.example.org", listen="127.0.0.1:1", model="run").write(coop.store.path / SETTINGS)
    coop.join(tmp_path / "office", sponsor_only=True)
    home, unset = (
        coop.homes["office"].path,
        dict.fromkeys(["photos", "labels", "file_column", "label_column"]),
    )
    Joined(invitation=tmp_path / "office.invite", **unset).write(home / JOINED)

    page = tab(app(home))
    page.get_by_label("Whose phone").fill("<i>Asha</i>")
    page.get_by_role("button", name="Make a code").click()
    assert page.locator("dialog input").input_value().startswith("https://leaf.example.org/#join=1.")
    page.wait_for_function("() => document.querySelector('dialog img').naturalWidth > 300")
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Revoke…").click()
    page.get_by_role("button", name="Revoke it").click()
    page.get_by_role("cell", name="Revoked").wait_for()
    assert [(each.name, each.standing) for each in leafcoop.list_phones(home).phones] == [
        ("<i>Asha</i>", "revoked")
    ]
