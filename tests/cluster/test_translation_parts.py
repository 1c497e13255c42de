"""What `translate --actors` keeps and takes up again, with this process in place of the actors."""

import contextlib
import dataclasses
import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

import raynmt
from raynmt.cluster import translation, translation_parts
from raynmt.cluster.translation_parts import PartSettings, PartTranslator
from raynmt.translation.output import TranslationRequest
from raynmt.translation.text.glossary import Glossary

LINES = ["A dog.", "The cat sees a fox.", "", "My horse.", "A goat.", "This hen."]


@dataclasses.dataclass
class Actors:
    """They are interrupted before the part `stop_at`. `translated` has the parts that they took on last time."""

    stop_at: int | None = None
    translated: list[int] = dataclasses.field(default_factory=list)

    def translate(self, store, parts, actors, device):
        translator, self.translated = PartTranslator(store, "cpu"), []
        for index in (part.index for part in parts if not part.is_finished):
            if index == self.stop_at:
                self.stop_at = None
                raise KeyboardInterrupt
            translator.translate(index)
            self.translated.append(index)


@pytest.fixture
def actors(monkeypatch):
    actors = Actors()
    monkeypatch.setattr(translation_parts, "PART_LINES", 2)
    monkeypatch.setattr(translation, "_translate", actors.translate)
    monkeypatch.setattr(translation.runtime, "connected", contextlib.nullcontext)
    return actors


@pytest.fixture
def translate(command, transformer, tmp_path, monkeypatch):
    """Runs the command on a copy of the model, in a folder that has nothing else but `in`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(f"{transformer}/model", "model")
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in LINES))
    return lambda *options: command("translate", "model", "--input", "in", "--output", "out", *options)


def test_an_interrupted_command_resumes_from_its_intact_parts_and_then_deletes_them(translate, actors, tmp_path):
    actors.stop_at = 2
    code, _, errors = translate("--actors", 1, "--nbest", 2)
    (folder,) = tmp_path.glob("*.parts")
    assert (code, f"The finished parts are kept in {folder}" in errors) == (130, True)
    damaged, _ = folder.glob("*.out")
    damaged.write_text('{"lines": [')

    assert translate("--actors", 1, "--nbest", 2)[0] == 0
    assert actors.translated in ([0, 2], [1, 2])
    assert sorted(os.listdir()) == ["in", "model", "out"]
    numbers_and_texts = [line.split(" ||| ")[:2] for line in (tmp_path / "out").read_text().splitlines()]
    assert numbers_and_texts == [line.split(" ||| ")[:2] for line in raynmt.translate("model", LINES, nbest=2)]


@pytest.mark.parametrize("change", ["text", "weights", "beam", "precision", "glossary", "memory"])
def test_parts_that_were_made_from_anything_else_are_not_used(translate, actors, tmp_path, lstm, change):
    (tmp_path / "terms.tsv").write_text("dog\ttoutou\n")
    options, actors.stop_at = ["--actors", 1, "--memory" if change == "memory" else "--glossary", "terms.tsv"], 2
    assert translate(*options)[0] == 130
    if change == "text":
        (tmp_path / "in").write_text("".join(f"{line}\n" for line in reversed(LINES)))
    elif change == "weights":
        shutil.copytree(f"{lstm}/model", "model", dirs_exist_ok=True)
    elif change in ("glossary", "memory"):
        (tmp_path / "terms.tsv").write_text("dog\tclebs\n")
    else:
        options += ["--beam", 1] if change == "beam" else ["--precision", "float64"]
    assert translate(*options)[0] == 0
    assert (actors.translated, list(tmp_path.glob("*.parts"))) == ([0, 1, 2], [])


def test_parts_that_were_made_with_the_same_memory_are_used_with_their_matches(translate, actors, tmp_path):
    (tmp_path / "memory.tsv").write_text(f"en\tfr\n{LINES[0]}\tDe mémoire.\n")
    options, actors.stop_at = ["--actors", 1, "--memory", "memory.tsv", "--matches", "matches"], 2
    assert (translate(*options)[0], translate(*options)[0], actors.translated) == (130, 0, [2])
    matches = [json.loads(line) for line in (tmp_path / "matches").read_text().splitlines()]
    assert [each["line"] for each in matches] == list(range(1, len(LINES) + 1))
    assert (matches[0]["is_stored"], (tmp_path / "out").read_text().startswith("De mémoire.\n")) == (True, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device stands in for a full disk")
def test_the_parts_outlast_an_output_that_cannot_be_written(translate, actors):
    os.symlink("/dev/full", "out")
    assert translate("--actors", 1)[0] == 1
    os.unlink("out")
    actors.translated = []
    assert (translate("--actors", 1)[0], actors.translated) == (0, [])


def test_a_failure_before_the_first_part_leaves_nothing(translate, actors):
    actors.stop_at = 0
    assert translate("--actors", 1)[0] == 130
    assert sorted(os.listdir()) == ["in", "model"]


def test_python_resumes_in_a_private_folder_and_its_lines_arrive_unchanged(transformer, actors, tmp_path):
    tmp_path.chmod(0o1777)  # As /tmp.
    lines, actors.stop_at = ["A dog.\nA cat.\n", "\t My horse. ", "A\r\ngoat.\u2028", "A hen."], 1
    with pytest.raises(KeyboardInterrupt):
        raynmt.translate(transformer, lines, actors=1, work_folder=tmp_path)
    (folder,) = tmp_path.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert raynmt.translate(transformer, lines, actors=1, work_folder=tmp_path) == raynmt.translate(transformer, lines)
    assert (actors.translated, os.listdir(tmp_path)) == ([1], [])


def test_a_model_that_is_replaced_meanwhile_makes_no_part(transformer, lstm, tmp_path):
    model = shutil.copytree(f"{transformer}/model", tmp_path / "model")
    store = translation_parts.PartStore(None, PartSettings.of([str(model)], "cpu", "auto", TranslationRequest()))
    shutil.copytree(f"{lstm}/model", model, dirs_exist_ok=True)
    with pytest.raises(raynmt.InputError, match="changed while this command ran"):
        PartTranslator(store, "cpu")


def test_another_process_gives_the_same_settings_the_same_hash():
    """A set of strings in a request or a glossary would be pickled in another order each time."""
    terms = [(f"big {word}", word) for word in ("dog", "Cat", "fox", "hen", "goat", "cow")]
    program = f"""
from raynmt.cluster.translation_parts import PartSettings
from raynmt.translation.output import TranslationRequest
from raynmt.translation.text.glossary import Glossary
print(PartSettings.of([], "cpu", "auto", TranslationRequest(glossary=Glossary({terms!r}))).digest)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == PartSettings.of([], "cpu", "auto", TranslationRequest(glossary=Glossary(terms))).digest
