"""Who may use a server, what it stores and logs, and how it starts and ends."""

import logging
import os
import signal
import socket
import stat
import threading

import raynmt
from raynmt.serving import glossaries
from raynmt.serving.access import KEY_VARIABLE
from tests.support.commands import free_port, is_open, wait_until
from tests.support.http import call, libre, upload_glossary

REQUEST = {"q": "The dog sees a cat.", "source": "en", "target": "fr"}


def test_without_a_key_only_this_machines_programs_and_the_own_page_are_served(start, transformer):
    url = start(transformer)
    port = url.rpartition(":")[2]
    assert url == f"http://127.0.0.1:{port}"

    def status(path="/translate", method="POST", **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return call(url, path, method, data=REQUEST, headers=named).status_code

    assert status() == status(Origin=url, Sec_Fetch_Site="same-origin") == 200
    assert status(Host=f"localhost:{port}") == status(Host=f"[::1]:{port}") == 200
    assert status(Origin="http://site.example") == status(Origin="null") == status(Origin="http://127.0.0.1:1") == 403
    assert status("/v2/usage", "GET", Sec_Fetch_Site="cross-site") == status(Sec_Fetch_Site="same-site") == 403
    assert status(Host="site.example", Origin="http://site.example") == status(Host="127.0.0.1.site.example") == 403
    assert (status("/", "GET", Sec_Fetch_Site="cross-site"), status("/", "GET", Host="site.example")) == (200, 403)
    page = call(url, "/", "GET")
    assert "<textarea" in page.text and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_with_a_key_every_call_with_text_needs_it_and_no_log_has_either(start, transformer, monkeypatch, caplog, capfd):
    monkeypatch.setenv(KEY_VARIABLE, key := "clé-confidential")
    url = start(transformer)
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "urllib3")  # The client's.
    caplog.handler.setLevel(logging.DEBUG)
    for path, method in [("/translate", "POST"), ("/detect", "POST"), ("/v2/usage", "GET"), ("/v3/glossaries", "GET")]:
        for keys in ({}, {"api_key": key[:-1]}, {"api_key": [key, key]}):
            assert call(url, path, method, params=REQUEST | keys).status_code == 403
    assert call(url, "/languages", "GET").ok and call(url, "/frontend/settings", "GET").json()["keyRequired"]

    too_long = "confidential " * 120 + "25"  # The translator logs that it splits this, and warns of its translation.
    query = {"text": too_long, "source_lang": "EN", "target_lang": "FR", "auth_key": key}
    response = call(url, "/v2/translate", "GET", params=query, headers={"Host": "mt.example"})
    assert response.json()["translations"][0]["warnings"]
    assert "confidential" not in caplog.text + "".join(capfd.readouterr())
    raynmt.load(transformer).search([too_long])
    assert "confidential" in caplog.text


def test_glossaries_outlast_a_restart_and_have_limits(start, transformer, tmp_path, monkeypatch):
    with raynmt.serve(transformer, port=0, wait=False) as server:
        kept, deleted = (upload_glossary(server.url, "dog\tloup").json()["glossary_id"] for _ in range(2))
        assert call(server.url, f"/v2/glossaries/{deleted}", "DELETE").status_code == 204
    (file,) = (tmp_path / "data").rglob("*.json")
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700

    url = start(transformer)
    assert "loup" in libre(url, REQUEST["q"], glossary_id=kept)["translatedText"]
    monkeypatch.setattr(glossaries, "MAX_GLOSSARIES", 2)
    monkeypatch.setattr(glossaries, "MAX_TOTAL_BYTES", 20)
    statuses = [upload_glossary(url, entries).status_code for entries in ("horse\tun cheval", "a\tb", "c\td")]
    assert statuses == [456, 201, 456]
    assert len(call(url, "/v3/glossaries", "GET").json()["glossaries"]) == len(list(file.parent.iterdir())) == 2


def test_mistakes_at_the_start_are_named_and_free_the_port(command, transformer, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        code, _, errors = command("serve", transformer, "--port", port)
        assert code == 2 and f"Port {port} is in use" in errors
    for arguments, message in [
        (["--host", "0.0.0.0"], f"environment variable {KEY_VARIABLE}"),
        (["--memory", tmp_path / "missing.tmx"], "does not exist"),
        (["--tag", "legal"], "legal"),
    ]:
        code, _, errors = command("serve", transformer, "--port", port, *arguments)
        assert code == 2 and message in errors
        assert not is_open("127.0.0.1", port)


def test_the_command_serves_until_it_is_signalled(command, transformer):
    port, answers = free_port(), []

    def client():
        try:
            wait_until(lambda: is_open("127.0.0.1", port))
            answers.append(libre(f"http://127.0.0.1:{port}", REQUEST["q"]))
            wait_until(lambda: signal.getsignal(signal.SIGTERM) is not signal.default_int_handler)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    (thread := threading.Thread(target=client)).start()
    code, _, errors = command("serve", transformer, "--port", port)
    thread.join()
    assert (code, errors.splitlines()[0]) == (0, f"Serving en to fr at http://127.0.0.1:{port}")
    assert [answer["translatedText"] for answer in answers] == raynmt.translate(transformer, [REQUEST["q"]])
    assert not is_open("127.0.0.1", port)
