"""Whole files, through the command and the API, with the demo's model."""

import json

import pytest

import raynmt

DOG, CHIEN = "The dog sees a cat.", "Le chien voit un chat."
UNITS = f"""<xliff version="1.2"><file source-language="en" target-language="fr"><body>
<trans-unit id="1"><source>The <g id="1">dog</g> sees a cat.</source></trans-unit>
<trans-unit id="2"><source>Water the <g id="1">roses</g>.</source></trans-unit>
<trans-unit id="3"><source>Feed <x id="1" equiv-text="{{count}}"/> hens.</source></trans-unit>
<trans-unit id="4"><source>{DOG}</source><target>Mine.</target></trans-unit>
</body></file></xliff>
"""
MEMORY = """<tmx><header/><body>
<tu><tuv xml:lang="en"><seg>Water the <bpt i="1">&lt;b></bpt>roses<ept i="1">&lt;/b></ept>.</seg></tuv>
<tuv xml:lang="fr"><seg>Arrosez les <bpt i="1">&lt;b></bpt>roses<ept i="1">&lt;/b></ept>.</seg></tuv></tu>
<tu><tuv xml:lang="en"><seg>Feed <ph x="1">{count}</ph> hens.</seg></tuv>
<tuv xml:lang="fr"><seg>Nourrissez <ph x="1">{count}</ph> poules.</seg></tuv></tu>
</body></tmx>
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.xlf").write_text(UNITS)
    (tmp_path / "memory.tmx").write_text(MEMORY)
    return tmp_path / "job.xlf"


def test_units_with_inline_codes_come_from_the_model_and_from_the_memory(transformer, job, tmp_path):
    summary = raynmt.translate_file(transformer, job, tmp_path / "done.xlf", memory=tmp_path / "memory.tmx")
    done = (tmp_path / "done.xlf").read_text()
    assert '"mt-suggestion">Le <g id="1">chien</g> voit un chat.</target>' in done
    assert '"exact-match">Nourrissez <x id="1" equiv-text="{count}"/> poules.</target>' in done
    assert '"fuzzy-match">Arrosez ' in done and done.count('<g id="1">') == 4
    assert [summary[key] for key in ("translated", "from_memory", "untranslated", "kept")] == [3, 2, 0, 1]


def test_the_command_takes_a_glossary_and_gives_warnings_with_the_files_lines(command, transformer, tmp_path):
    (tmp_path / "a.md").write_text(
        f"# {DOG}\n\n```\n{DOG}\n```\n\nThe *dog* sees\na cat.\n\nο σκύλος βλέπει μια γάτα\n"
    )
    (tmp_path / "terms.tsv").write_text("cat\tlapin\n")
    arguments = "translate", transformer, "--input", tmp_path / "a.md"
    code, output, errors = command(*arguments, "--warnings", tmp_path / "warnings.jsonl")
    assert code == 0 and "3 segments translated" in errors
    assert output.startswith(f"# {CHIEN}\n\n```\n{DOG}\n```\n\nLe *chien* voit\nun chat.\n\n")
    assert {json.loads(line)["line"] for line in (tmp_path / "warnings.jsonl").read_text().splitlines()} == {10}
    assert command(*arguments, "--glossary", tmp_path / "terms.tsv")[1].startswith("# Le chien voit un lapin.")


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.xlf", UNITS.replace("</g>", "", 1), [], "line 2: not well-formed XML: mismatched tag"),
        ("a.xlf", UNITS.replace('"fr"', '"de"'), [], "it asks for de, but the model writes fr"),
        ("a.xlf", UNITS, ["--nbest", 2], "--nbest is for plain text"),
        ("a.xlf", UNITS, ["--raw"], "--raw is for plain text"),
        ("a.tmx", MEMORY, [], "Make XLIFF"),
    ],
)
def test_a_refusal_leaves_the_output_as_it_was(command, transformer, tmp_path, name, text, options, message):
    (tmp_path / name).write_text(text)
    (output := tmp_path / "out.xlf").write_text("mine")
    code, _, errors = command("translate", transformer, "--input", tmp_path / name, "--output", output, *options)
    assert (code, message in " ".join(errors.split()), output.read_text()) == (2, True, "mine")
    assert len(list(tmp_path.iterdir())) == 2


def test_the_api_replaces_no_input(transformer, job, tmp_path):
    for output in (job, tmp_path / "memory.tmx"):
        with pytest.raises(raynmt.InputError, match="also an input"):
            raynmt.translate_file(transformer, job, output, memory=tmp_path / "memory.tmx")


@pytest.mark.shared_ray
def test_actors_write_the_same_file(transformer, job, tmp_path):
    for name, actors in [("here.xlf", None), ("there.xlf", 1)]:
        raynmt.translate_file(transformer, job, tmp_path / name, memory=tmp_path / "memory.tmx", actors=actors)
    assert (tmp_path / "there.xlf").read_text() == (tmp_path / "here.xlf").read_text()
    assert not list(tmp_path.glob("*.parts"))
