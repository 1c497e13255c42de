"""`raynmt serve --actors` on a real Ray Serve."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import raynmt
from raynmt.data import demo
from raynmt.serving.access import KEY_VARIABLE
from tests.support.commands import await_exit, free_port, serving, wait_until
from tests.support.http import libre, upload_glossary

pytestmark = pytest.mark.cluster
KEY = "confidential-key"


def replicas_of(server):
    return [each for each in server.children(recursive=True) if "ServeReplica" in " ".join(each.cmdline())]


def test_service_and_glossaries_outlast_the_replicas_and_no_log_has_a_text(transformer, tmp_path):
    port, log, memory = free_port(), tmp_path / "server.log", tmp_path / "memory.csv"
    url, sources = f"http://127.0.0.1:{port}", [source for source, _ in demo.generate("demo:test")][:32]
    memory.write_text("en,fr\nSave,Enregistrer\n")
    expected = raynmt.load(transformer, precision="float64").translate(
        sources, glossary={"sees": "regarde"}, memory=memory
    )
    options = [
        "--port",
        port,
        "--actors",
        2,
        "--precision",
        "float64",
        "--memory",
        memory,
        "--glossary-folder",
        tmp_path,
    ]
    command = [sys.executable, "-m", "raynmt", "serve", transformer, *options]
    with serving(command, port, log, env=os.environ | {KEY_VARIABLE: KEY}) as server, ThreadPoolExecutor(32) as clients:
        wait_until(lambda: "Serving" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        glossary_id = upload_glossary(url, "sees\tregarde", params={"auth_key": KEY}).json()["glossary_id"]

        def ask(text):
            return libre(url, text, glossary_id=glossary_id, api_key=KEY)["translatedText"]

        assert list(clients.map(ask, sources)) == expected
        ask("confidential " * 120)  # The translator would log that it splits this.

        # A stopped replica is sure to hold some of the requests when it is killed.
        victim, *_ = before = replicas_of(server)
        victim.suspend()
        answers = clients.map(ask, sources * 4)
        victim.kill()
        assert list(answers) == expected * 4
        wait_until(lambda: len(replicas_of(server)) == len(before) and victim not in replicas_of(server))
        memory.write_text("en,fr\nSave,Enregistrer\nSave,Sauvegarder\n")
        assert set(clients.map(ask, ["Save"] * 8)) == {"Sauvegarder"}

        processes = server.children(recursive=True)
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
        await_exit(processes)
    logs = [log, *(file for file in Path(os.environ["RAY_TMPDIR"]).glob("ray/session_2*/logs/**/*") if file.is_file())]
    assert any("serve" in file.parts for file in logs)
    assert [file for file in logs if b"confidential" in file.read_bytes()] == []
