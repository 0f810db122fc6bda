"""Only the app's own pages may use it."""

import socket

import httpx
import made
import pytest

from leafcoop.data.decisions import FILE_NAME, Decision, read_decisions

DECISION = {"files": ["rust/0.png"], "label": "smut"}


@pytest.fixture
def client(app, tmp_path):
    with httpx.Client(base_url=app(made.farm(tmp_path / "photos", ["rust"], 1)), trust_env=False) as client:
        yield client


def test_other_names_sites_and_tokens_are_refused(client, tmp_path):
    port = client.base_url.port
    for headers, status in [
        ({"Host": f"rebound.test:{port}"}, 421),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        assert client.post("api/decide", json=DECISION, headers=headers).status_code == status
    for path in ("/", "/api/app", "/wrong/api/app", "/é/"):
        assert client.get(f"http://127.0.0.1:{port}{path}").status_code == 403
    assert client.post("api/decide", content=iter([b"{}"])).status_code == 413
    assert not (tmp_path / "photos" / FILE_NAME).exists()
    assert client.post("api/decide", json=DECISION, headers={"Origin": f"http://127.0.0.1:{port}"}).is_success
    assert "script-src 'self'" in client.get("").headers["Content-Security-Policy"]


def test_only_the_folders_photos_are_served_or_decided(client, tmp_path):
    made.picture(made.COLOURS["rust"], 0).save(tmp_path / "outside.png")
    for file in ("../outside.png", str(tmp_path / "outside.png"), "rust"):
        assert client.get("api/photo", params={"file": file}).status_code == 404
        assert (
            "There is no photo"
            in client.post("api/decide", json=DECISION | {"files": [file]}).json()["detail"]
        )
    assert client.get("api/photo", params={"file": "rust/0.png"}).headers["Content-Type"] == "image/jpeg"
    assert client.get("api/hub/report", params={"run": "../.."}).status_code == 400
    assert "does not set" in client.post("api/membership/policy", json={"answers": {"encoders": "x"}}).text


def test_a_photo_stays_left_out_when_another_tab_checks_it(client, tmp_path):
    for action in ({"left_out": True}, {"checked": "dark"}, {"label": "smut"}):
        client.post("api/decide", json={"files": ["rust/0.png"], **action})
    assert read_decisions(tmp_path / "photos") == {"rust/0.png": Decision("smut", True, ("dark",))}


def test_bad_flags_name_their_cause(tmp_path, command):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([tmp_path / "file"], "is not a folder"),
            ([tmp_path / "no/such"], "is not a folder"),
            ([tmp_path, "--model", tmp_path / "file"], "file"),
            ([tmp_path / "new", "--port", taken.getsockname()[1]], "--port"),
        ]:
            code, _, told = command("app", *arguments, "--no-browser")
            assert (code, cause in told) == (2, True)
    assert not (tmp_path / "new").exists()
