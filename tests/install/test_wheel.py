"""The built wheel, in a new environment outside the checkout: the demo, and the tutorial as it is written."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.clusters import ROOT
from tests.support.commands import flags, free_port, serving

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "raynmt", source / "raynmt", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."], cwd=source, check=True
    )
    return next(source.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory, wheel):
    """It borrows this environment's libraries, so that the test needs no network, but not its raynmt."""
    venv.create(home := tmp_path_factory.mktemp("environment"), symlinks=True)
    install = ["--python", home / "bin/python", "install", "--no-deps", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (libraries,) = home.glob("lib/python*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    path = os.pathsep.join([str(home / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "PYTHONPATH": ""}
    found = subprocess.check_output(["python", "-c", "import raynmt; print(raynmt.__file__)"], env=variables, cwd=home)
    assert Path(found.decode().strip()).is_relative_to(home)
    return variables


def run(arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {str(file.relative_to(wheel.parent)) for file in (wheel.parent / "raynmt").rglob("*") if file.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("raynmt/")} == files


def test_the_demo_trains(environment, tmp_path):
    output = run(["raynmt", "train", "demo", *flags({}), "--out", "run"], env=environment, cwd=tmp_path)
    assert "Trained 12 steps" in output


@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial uses curl")
def test_the_tutorial_runs_as_written(environment, tmp_path):
    """In an empty folder, since the tutorial makes its own data."""
    ports = {"5001": free_port(), "5002": free_port(), "5003": free_port()}
    text = re.sub("|".join(ports), lambda port: str(ports[port[0]]), (ROOT / "docs/tutorial.md").read_text())
    outputs = {}
    with contextlib.ExitStack() as servers:
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
            command, options = ["bash", "-euo", "pipefail", "-c", block], {"env": environment, "cwd": tmp_path}
            if port := re.search(r"--port (\d+)", block):
                servers.enter_context(serving(command, int(port[1]), tmp_path / "servers.log", **options))
            else:
                outputs[block] = run(command, **options)
        address = f"http://127.0.0.1:{ports['5001']}/api/2.0/mlflow/experiments/get-by-name?experiment_name=raynmt"
        with urllib.request.urlopen(address) as answer:
            assert json.load(answer)["experiment"]["name"] == "raynmt"
        with urllib.request.urlopen(f"http://127.0.0.1:{ports['5003']}/") as page:
            assert b"<textarea" in page.read()

    def output_of(command):
        (output,) = (output for block, output in outputs.items() if command in block)
        return output

    (translation,) = output_of("| raynmt translate").splitlines()
    assert f"It prints `{translation}`" in text
    assert json.loads(output_of("/invocations")) == {"predictions": [translation]}
    served = json.loads(output_of("/translate "))
    assert (served["translatedText"], 50 < served["match"]["similarity"] < 100) == (translation, True)
    assert f"```po\n{output_of('farm.pot')}```" in text
    table = output_of("raynmt evaluate")
    assert table.startswith("System")
    assert [row.split()[0] for row in table.splitlines()[1:3]] == ["runs/first", "runs/second"]
    back_translated = json.loads((tmp_path / "runs/second/corpus/manifest.json").read_text())["corpora"][1]
    assert (back_translated["tag"], back_translated["pairs"] > 100) == ("bt", True)
    assert "data.extra" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "first-ct2/model.bin").exists()
