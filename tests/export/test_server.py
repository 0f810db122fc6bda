import base64
import http.client
import signal
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import made_exports
import made_masks
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from made_exports import BETWEEN, CLASSES, SCRIPT, STRANGE, encoded, photo
from PIL import Image

from leafcoop.export.page import files, npm, write_page
from leafcoop.export.routes import add_page_routes
from leafcoop.export.runtime import load_exported
from leafcoop.export.server import serve
from leafcoop.http_server import listening, running

RUST = photo(CLASSES["rust"])


@pytest.fixture(scope="module", autouse=True)
def no_registry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
        yield


@pytest.fixture(scope="module")
def export(tmp_path_factory, no_registry):
    folder = made_exports.classifier(tmp_path_factory.mktemp("export"))
    (folder / "advice.csv").write_text("class,local name\nrust,Kutu\n")
    write_page(folder, folder / "advice.csv")
    return folder


@pytest.fixture(scope="module")
def client(export):
    with (
        serve(export, port=0, max_megabytes=0.1, max_megapixels=1, names=["Leaf.example"]) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield client


def get(url, **config):
    return httpx.get(url, trust_env=False, **config)


def plant(*photos):
    return {"photos": [base64.b64encode(data).decode() for data in photos]}


def test_a_photo_gets_the_answer_of_diagnose(client, export):
    expected = load_exported(export / "model.onnx").see(RUST, "photo 1").diagnosis
    assert client.post("/v1/diagnose", content=RUST).json() == expected.model_dump(mode="json")
    assert expected.label == "rust" and client.base_url.host == "127.0.0.1"


def test_several_photos_get_one_answer(client):
    answer = client.post("/v1/diagnose", json=plant(photo(STRANGE), photo(CLASSES[SCRIPT]))).json()
    assert (answer["label"], answer["unsure"]) == (SCRIPT, False)
    assert [each["unsure"] for each in answer["photos"]] == [True, False]


def test_the_description_matches_the_answers_and_loads_nothing_from_elsewhere(client):
    described = client.get("/openapi.json").json()
    assert set(described["paths"]) == {"/v1/diagnose", "/v1/model"}
    operation = described["paths"]["/v1/diagnose"]["post"]
    assert set(operation["requestBody"]["content"]) == {"image/*", "application/json"}
    assert "0.1 MB" in operation["responses"]["413"]["description"]
    keys = described["components"]["schemas"]["Diagnosis"]["properties"]
    assert set(keys) == set(client.post("/v1/diagnose", content=RUST).json())
    assert client.get("/v1/model").json()["classes"] == list(CLASSES)
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b""}, 422, "not a JPEG"),
        ({"content": RUST[: len(RUST) // 2]}, 422, "cut short"),
        ({"content": bytes(100_001)}, 413, "over 0.1 MB"),
        ({"content": iter([bytes(60_000)] * 2)}, 413, "over 0.1 MB"),
        ({"content": encoded(Image.new("1", (1001, 1000)), "PNG")}, 413, "1001 x 1000 is over 1 megapixels"),
        ({"json": plant(RUST, b"text")}, 422, "photo 2: "),
        ({"json": plant()}, 422, "at least 1"),
        ({"json": plant(*[b"x"] * 13)}, 422, "at most 12"),
        ({"json": {"photos": ["*"]}}, 422, "base64"),
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 422, "Invalid JSON"),
        ({"files": {"file": RUST}}, 415, "as the whole body"),
    ],
)
def test_a_bad_request_is_refused_with_the_cause(client, request_, status, cause):
    response = client.post("/v1/diagnose", **request_)
    assert response.status_code == status and cause in response.json()["detail"]


def test_a_stated_size_over_the_limit_is_refused_before_the_upload(client):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    connection.request("POST", "/v1/diagnose", headers={"Content-Length": str(10**10)})
    assert connection.getresponse().status == 413
    connection.close()


def test_only_the_page_s_files_are_served_and_only_by_known_names(client):
    page = client.get("/")
    assert "<h1>leafcoop" in page.text and "default-src 'none'" in page.headers["content-security-policy"]
    assert client.get("/settings.json").json()["advice"]["classes"]["rust"]["name"] == "Kutu"
    assert {client.get(path).status_code for path in ("/advice.csv", "/..%2Fadvice.csv", "/%2e%2e")} == {404}
    statuses = [
        client.get("/", headers={"host": host}).status_code
        for host in ("leaf.example:443", "localhost", "other.example")
    ]
    assert statuses == [200, 200, 421]


def test_a_lone_segmenter_is_served_with_advice_and_its_folder_is_left_alone(tmp_path):
    model = (made_exports.segmenter(tmp_path / "out") / "model.onnx").rename(tmp_path / "out/coffee.onnx")
    (tmp_path / "advice.csv").write_text("class,local name\nlesion,Mancha\n")
    picture, truth = made_masks.leaf(0, (240, 180))
    with serve(model, port=0, advice=tmp_path / "advice.csv") as server:
        assert "Mancha" in get(server.url + "settings.json").text
        answer = httpx.post(server.url + "v1/diagnose", content=encoded(picture), trust_env=False).json()
    assert answer["severity"] == pytest.approx((truth == 2).sum() / (truth > 0).sum(), abs=0.02)
    assert list(model.parent.iterdir()) == [model]


def test_without_the_engine_the_endpoint_is_still_served(tmp_path, monkeypatch):
    def unavailable():
        raise npm.EngineUnavailable("No registry.")

    monkeypatch.setattr(files, "engine_files", unavailable)
    with serve(made_exports.classifier(tmp_path), port=0) as server:
        assert [problem.kind for problem in server.problems] == ["no_page"]
        assert (get(server.url).status_code, get(server.url + "v1/model").status_code) == (404, 200)


def test_https(export, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(tmp_path / "cert")
    trust.check_hostname = False
    with serve(export, port=0, cert=tmp_path / "cert", key=tmp_path / "key") as server:
        assert server.url.startswith("https://") and get(server.url, verify=trust).status_code == 200


def test_bad_arguments_name_the_flag(command, export, client, tmp_path):
    for arguments, cause in [
        ([tmp_path / "none"], "does not exist"),
        ([tmp_path], str(tmp_path)),
        ([export / "advice.csv"], "advice.csv does not open as an ONNX model"),
        ([export, "--port", client.base_url.port], "--port"),
        ([export, "--port", 70000], "--port"),
        ([export, "--host", ""], "--host"),
        ([export, "--max-megabytes", "nan"], "--max-megabytes"),
        ([export, "--cert", tmp_path / "none"], "--cert and --key"),
        ([export, "--cert", export / "advice.csv", "--key", export / "advice.csv"], "PEM"),
        ([export, "--advice", tmp_path / "none.csv"], "none.csv: no such file"),
        ([export, "--farm", "north"], "--farm"),
    ]:
        code, _, error = command("serve", "--port", 0, *arguments)
        assert code == 2 and cause in error


def test_the_command_serves_until_it_is_stopped(export):
    arguments = [sys.executable, "-m", "leafcoop", "serve", export / "model.onnx", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Kutu" in get(process.stdout.readline().split()[-1] + "settings.json", timeout=60).text
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 0


def test_the_crop_comes_in_the_query_or_the_json(client):
    between = photo(BETWEEN)
    assert client.post("/v1/diagnose", content=between).json()["unsure"]
    for sent in [
        {"content": between, "params": {"crop": "Bean"}},
        {"json": {**plant(between), "crop": "bean"}},
    ]:
        answer = client.post("/v1/diagnose", **sent).json()
        assert (answer["shortlist"], answer["unsure"], len(answer["probabilities"])) == (["rust"], False, 2)
    refusal = client.post("/v1/diagnose?crop=rice", content=between)
    assert refusal.status_code == 422 and "Choose bean" in refusal.json()["detail"]


def test_a_new_export_into_a_served_folder_reaches_the_page_and_the_endpoint(tmp_path):
    def classes():
        page = get(server.url + "settings.json").json()["contract"]["classes"]
        answer = httpx.post(server.url + "v1/diagnose", content=RUST, trust_env=False).json()
        assert page == get(server.url + "v1/model").json()["classes"] and answer["label"] in page
        assert all(get(server.url + name).is_success for name in files.page_files(tmp_path) if "part" in name)
        return page

    write_page(made_exports.classifier(tmp_path), None)
    with serve(tmp_path, port=0) as server:
        assert classes() == list(CLASSES)
        others = {"red": CLASSES["rust"], "green": CLASSES["healthy"]}
        write_page(made_exports.classifier(tmp_path, others, encoder_bytes=300_000), None)
        assert classes() == list(others)
        (tmp_path / "model.onnx").write_bytes(b"cut")
        assert classes() == list(others)


def test_another_application_serves_the_page_from_whichever_folder_is_current(export):
    app, current = FastAPI(), [None]
    add_page_routes(app, lambda: current[0], "/phone")
    with listening("127.0.0.1", 0) as listener, running(app, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/phone/"
        assert get(url).status_code == 404
        current[0] = export
        assert get(url).headers["cross-origin-opener-policy"] == "same-origin"
        assert [get(url + name).status_code for name in ("sw.js", "advice.csv", "words.csv")] == [
            200,
            404,
            404,
        ]
