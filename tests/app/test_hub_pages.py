"""A hub and three farms, each in its own app, from empty folders. The connections are real."""

import socket
import zlib
from datetime import date

import made
from app.test_farm_pages import MARKUP, expect, press

import leafcoop


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def this_week(folder):
    folder.mkdir(parents=True)
    for at in range(3):
        name = f"IMG-{date.today():%Y%m%d}-{folder.name}{at}.png"
        made.picture(made.COLOURS["rust"], zlib.crc32(name.encode())).save(folder / name)
    return folder


def go(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()


def run_at(home):
    return leafcoop.load(home / "model").card.provenance.run


def test_a_cooperative_is_set_up_trained_published_and_rolled_back(app, tab, farms, encoder, tmp_path):
    address = app(tmp_path / "hub", quality="fast")
    hub = tab(address)
    hub.get_by_label("The address and port").fill(f"127.0.0.1:{free_port()}")
    for at, name in enumerate(["rust", "healthy", "mildew"]):
        hub.get_by_label("Class", exact=True).nth(at).fill(name)
    hub.get_by_label("Description").first.fill("leaf with rust")
    press(hub, "Set up the hub")

    for photos in farms:
        hub.get_by_label("A new farm's name").fill(photos.name)
        with hub.expect_download() as download:
            hub.get_by_role("button", name="Invite", exact=True).click()
        download.value.save_as(invitation := tmp_path / download.value.suggested_filename)
        leafcoop.set_policy(home := tmp_path / f"{photos.name}-home", encoders=str(encoder))
        farm = tab(app(photos) + "#membership")
        farm.locator("input[type=file]").set_input_files(
            photos / "mildew/0.png" if photos.name == "east" else invitation
        )
        if photos.name == "east":
            expect(farm.get_by_text("Choose the invitation that the hub sent")).to_be_visible()
            farm.locator("input[type=file]").set_input_files(invitation)
        farm.get_by_label("Add this farm's scores").check()
        farm.get_by_label("Add this farm's weekly counts").check()
        farm.get_by_label("its area").fill(MARKUP)
        farm.get_by_label("the folder of its scouting photos").fill(
            str(this_week(tmp_path / "scouting" / photos.name))
        )
        press(farm, "Join")
        expect(farm.get_by_role("heading", name="Membership")).to_be_visible()
    expect(hub.locator(".badge.good", has_text="Connected")).to_have_count(3)
    assert leafcoop.farm_status(home).policy.share_scores

    go(hub, "Models")
    press(hub, "Start a run")
    expect(hub.get_by_text("The run goes on")).to_be_visible()
    hub.close()
    hub = tab(address + "#models")
    hub.get_by_role("button", name="Publish", exact=True).click()
    hub.locator("dialog").get_by_role("button", name="Publish").click()
    expect(hub.get_by_text("3 of 3 farms have the published model")).to_be_visible()
    first = run_at(home)
    expect(farm.get_by_text("No photo has left this computer")).to_be_visible()
    expect(farm.get_by_text("4 sums without noise, added to the other farms' unseen")).to_be_visible()

    leafcoop.set_policy(home, allow_photos=True, if_gone=None)  # as from elsewhere
    farm.get_by_label("It takes part at once").check()
    farm.get_by_label("If it vanishes, its sums stay hidden").check()
    press(farm, "Save")
    expect(farm.get_by_text("Saved. It holds")).to_be_visible()
    policy = leafcoop.farm_status(home).policy
    assert (policy.on_change, policy.if_gone, policy.allow_photos) == ("accept", "wait", False)

    go(hub, "Outbreaks")
    press(hub, "Count")
    expect(hub.frame_locator("iframe").get_by_role("heading", name=MARKUP).first).to_be_visible()

    made.farm(farms[2], {"smut": "smut"}, 8)
    for name in (MARKUP, "smut"):
        farm.get_by_label("A class that the hub's list lacks").fill(name)
        press(farm, "Propose it")
        expect(farm.get_by_label("A class that the hub's list lacks")).to_have_value("")
    go(hub, "Classes")
    hub.locator(".card", has_text=MARKUP).get_by_role("button", name="Decline").click()
    expect(hub.locator(".card")).to_have_count(1)
    press(hub, "Describe and add it")
    press(hub, "Add the class")
    expect(hub.get_by_text("Only east has proposed it")).to_be_visible()

    go(hub, "Models")
    press(hub, "Start a run")
    expect(hub.get_by_text("The candidate is better than the published model")).to_be_visible()
    with hub.context.expect_page() as report:
        hub.locator(".card", has_text="Candidate").get_by_role("link", name="Its report").click()
    expect(report.value.get_by_text("smut").first).to_be_attached()
    for asked, is_first in [("Publish", False), ("Go back", True)]:
        hub.get_by_role("button", name=asked).click()
        hub.locator("dialog").get_by_role("button", name=asked).click()
        expect(hub.locator(".card", has_text=first).locator(".badge")).to_have_text(
            "Published" if is_first else "Earlier"
        )
        expect(hub.get_by_text("3 of 3 farms have the published model")).to_be_visible()
        assert (run_at(home) == first) == is_first

    farm.get_by_text("Leave, or use a new invitation").click()
    press(farm, "Leave the co-operative")
    farm.locator("dialog").get_by_role("button", name="Leave").click()
    expect(farm.get_by_text("east remains in the models")).to_be_visible()
    go(hub, "Farms")
    expect(hub.get_by_text("Has left", exact=True)).to_be_visible()
