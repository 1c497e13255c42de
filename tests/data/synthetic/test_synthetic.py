"""`translate_with`, from the config to the prepared corpus, with this process in place of the actors."""

import gzip
import json
import shutil

import pytest

import raynmt
from raynmt.commands import inspect
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.loading import load_config
from raynmt.data import demo, parts
from raynmt.data.synthetic import store
from raynmt.data.synthetic.generation import in_this_process
from raynmt.storage.location import Location
from tests.support import runs

ENGLISH, FRENCH = (list(side) for side in zip(*list(dict(demo.generate("demo:train")).items())[:100], strict=True))
# The tests' model translates from English, so it back-translates for a corpus from French.
TO_ENGLISH = {"data.source_lang": "fr", "data.target_lang": "en", "data.train": ["real.fr", "real.en"]}


def write(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, transformer):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "SHARD_LINES", 10)
    shutil.copytree(f"{transformer}/model", "model")
    for name, lines in {"mono.en": ENGLISH[:30], "real.en": ENGLISH[40:], "real.fr": FRENCH[40:]}.items():
        write(tmp_path / name, lines)
    return tmp_path


def distilled(**settings):
    return {"data.train": {"source": "mono.en", "translate_with": "model", **settings}}


def prepare(name, keys, pool=in_this_process, **options):
    small = {"data.test": None, "vocab.type": "word", "quality.scorer": "none", "curriculum.competence": "none"}
    plan = CorpusPlan.make(runs.configure(small | keys), Location.of(name), **options)
    return plan.complete("random", parts.in_turn, pool)[0]


def never(translations, shards):
    raise AssertionError("translated again")


def test_a_teachers_pairs_are_what_translate_writes(folder, lstm):
    lines = [*ENGLISH[:12], "", f"{ENGLISH[12]} {ENGLISH[13]}"]
    (folder / "part1.gz").write_bytes(gzip.compress("\n".join([*lines[:5], "", ""]).encode()))
    (folder / "part2.gz").write_bytes(gzip.compress("\n".join(lines[5:]).encode()))
    corpus = prepare("corpus", distilled(source="part*.gz", translate_with=["model", lstm], beam=2))
    expected = list(zip(lines, raynmt.translate(["model", lstm], lines, beam=2), strict=True))
    assert corpus.look_up(0, range(1, 15)) == expected
    assert (corpus.manifest.pairs_read, corpus.manifest.corpora[0].synthetic_side) == (14, "target")


def test_back_translations_are_tagged_and_weighted_and_leak_into_no_set(folder):
    write(folder / "mono.en", ENGLISH)
    test = runs.write_pairs(folder, [("Bonjour.", ENGLISH[0])], "test", endings=("fr", "en"))
    keys = TO_ENGLISH | {"data.valid": None, "data.test": test}
    item = {"target": "mono.en", "translate_with": "model", "beam": 1}
    corpus = prepare("corpus", keys | {"data.extra": [item | {"tag": "bt", "weight": 0.5}]})
    assert corpus.look_up(1, [2]) == [(raynmt.translate("model", [ENGLISH[1]], beam=1)[0], ENGLISH[1])]
    assert corpus.weights.tolist() == [1, 0.5]

    pairs, tag = corpus.read_part(0).to_pylist(), corpus.vocabularies.source.tag_id("bt")
    assert {(pair["corpus"], pair["source"][0] == tag) for pair in pairs} == {(0, False), (1, True)}
    trained_on = {corpus.vocabularies.target.decode(pair["target"]) for pair in pairs}
    held_out = set(corpus.text("valid")[1])
    assert held_out <= set(ENGLISH[40:])
    assert set(ENGLISH) - trained_on == held_out | {ENGLISH[0]}


@pytest.mark.parametrize("raw", [False, True])
def test_a_translation_that_loops_or_is_cut_is_no_part_of_the_corpus(folder, raw):
    pairs = [
        (f"{word} {letter}", text)
        for letter in "abcdefghij"
        for word, text in [("dog", "chien " * 40), ("cat", "un chat")]
    ]
    keys = {
        "data.train": runs.write_pairs(folder, pairs),
        "data.valid": None,
        "data.test": None,
        "data.max_ratio": None,
    }
    runs.train(folder / "run", keys | {"vocab.type": "word", "train.learning_rate": 0.03, "train.max_steps": 40})
    write(folder / "mono.en", ["dog a", "cat b"])
    extra = {"source": "mono.en", "translate_with": "run/model", "raw": raw}
    corpus = prepare("corpus", {"data.train": ["real.en", "real.fr"], "data.extra": [extra], "data.max_ratio": None})
    added = [pair for pair in corpus.read_part(0).to_pylist() if pair["corpus"] == 1]
    assert (corpus.look_up(1, [1, 2]), len(added)) == ([("dog a", ""), ("cat b", "un chat")], 1)


def test_inspect_lists_and_scores_synthetic_pairs(folder):
    keys = distilled(beam=1) | {"vocab.type": "word", "data.test": None}
    inspect.inspect(runs.configure(keys), Location.of("look"), mapper=parts.in_turn)
    rows = [line.split("\t") for line in (folder / "look/pairs.tsv").read_text().splitlines()[1:]]
    assert [row[4] for row in rows] == raynmt.translate("model", ENGLISH[:30], beam=1)
    assert len({row[1] for row in rows}) > 10
    page = (folder / "look/report.html").read_text()
    assert "mono.en" in page and "A model wrote the targets of <code>data.train</code>" in page


def test_validation_is_held_out_of_real_pairs(caplog):
    keys = distilled() | {"data.valid": None}
    corpus = prepare("mixed", keys | {"data.extra": [{"corpus": ["real.en", "real.fr"]}]})
    assert set(zip(*corpus.text("valid"), strict=True)) <= set(zip(ENGLISH[40:], FRENCH[40:], strict=True))
    assert corpus.manifest.train_pairs + corpus.manifest.valid_pairs == corpus.manifest.pairs_kept
    assert "synthetic" not in caplog.text
    prepare("alone", keys)
    assert "All pairs are synthetic" in caplog.text


def test_samples_depend_on_the_seed_and_not_on_a_kill_or_the_order_of_the_shards(folder):
    asked = []

    def interrupted(translations, shards):
        yield from in_this_process(translations, [2, 0])
        raise KeyboardInterrupt

    def recording(translations, shards):
        asked.extend(shards)
        return in_this_process(translations, shards)

    keys = distilled(temperature=1.5)
    with pytest.raises(raynmt.Interrupted, match="The same command goes on"):
        prepare("resumed", keys, interrupted)
    (first,) = folder.glob("resumed/synthetic/*/00000.parquet")
    first.write_bytes(first.read_bytes()[:50])
    resumed, whole = prepare("resumed", keys, recording), prepare("whole", keys)
    assert asked == [0, 1]
    assert resumed.identity == whole.identity
    assert not list(folder.glob("resumed/synthetic/*/waiting"))
    other = prepare("other", distilled(temperature=1.5, seed=1))
    drawn = {pair for pair in whole.look_up(0, range(1, 31)) if pair[1]}  # A sample that runs on is left out.
    assert len(drawn & set(other.look_up(0, range(1, 31)))) < len(drawn) / 2


def test_translations_are_reused_until_their_input_changes(folder, lstm):
    prepare("corpus", distilled())
    shutil.copytree("model", "moved")
    prepare("corpus", distilled(translate_with="moved", actors=3), never)
    prepare("corpus", distilled() | {"vocab.size": 20}, never, replaceable=True)
    with pytest.raises(raynmt.InputError, match="a model or a setting of translate_with"):
        prepare("corpus", distilled(beam=1) | {"vocab.size": 20})

    weights = bytearray((folder / "model/model.safetensors").read_bytes())
    weights[-4] ^= 1
    changes = {"model/model.safetensors": weights, "mono.en": "\n".join(ENGLISH[1:31]).encode()}
    for count, (file, content) in enumerate(changes.items(), 2):
        (folder / file).write_bytes(content)
        with pytest.raises(raynmt.InputError, match="has changed"):
            prepare("corpus", distilled() | {"vocab.size": 20})
        prepare("corpus", distilled() | {"vocab.size": 20}, replaceable=True)
        assert len(list(folder.glob("corpus/synthetic/*/contents.json"))) == count


def test_a_teacher_that_changes_under_the_command_is_refused(folder):
    def changing(translations, shards):
        description = folder / "model/model.json"
        description.write_text(json.dumps(json.loads(description.read_text()) | {"trained": {}}))
        return in_this_process(translations, shards)

    with pytest.raises(raynmt.InputError, match="changed while this command ran"):
        prepare("corpus", distilled(), changing)


def test_an_item_of_extra_has_its_keys_beside_weight_or_under_corpus():
    item = {"target": "mono.en", "translate_with": "model"}
    direct = load_config("demo", {"data.extra": [item | {"tag": "bt", "top_k": 5}]})
    nested = load_config("demo", {"data.extra": [{"corpus": item, "tag": "bt"}], "data.extra.0.top_k": 5})
    assert direct == nested == load_config(direct)
    assert (direct.data.extra[0].corpus.top_k, direct.data.extra[0].tag) == (5, "bt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "data.train={target: real.fr, translate_with: model}",
            "from en to fr, but `target` text needs a model from fr",
        ),
        ("data.target_lang=de", "needs a model from en to de"),
        ("data.train.source=real.fr", "real.fr seems to be in fr"),
        ("data.train.translate_with=[model, absent]", "absent does not exist"),
        ("data.train.source=absent", "absent does not exist"),
        ("data.train.source=empty", "no text in"),
        ("data.train.source=pairs.tsv", "one language"),
        ("data.train.model_tag=de", "has no tag de"),
        ("data.valid=[real.en, mono.en]", "Unequal line counts"),
        ("data.valid=null|data.extra=[{corpus: [real.en, real.fr], tag: de}]", "Set data.valid"),
        ("data.train.target=real.fr", "needs one side"),
        ("data.train={source: mono.en}", "data.train needs translate_with"),
        ("data.train.top_k=5|data.train.beam=5", "Choose one way"),
        ("data.train.seed=5", "has no seed"),
        ("data.train.tag=bt", "or set data.tag"),
        ("data.extra=[{target: a, translate_with: b, topk: 3}]", "has no key topk"),
        ("data.extra=[{target: a, translate_with: b, beam: 0}]", "beam: Input should be greater than 0"),
        ("data.test={source: mono.en, translate_with: model}", "Only data.train and data.extra can be synthetic"),
    ],
)
def test_mistakes_are_refused_before_any_work(command, folder, arguments, message):
    write(folder / "empty", [""])
    write(folder / "pairs.tsv", ["A dog.\tUn chien."])
    (folder / "my.yaml").write_text("recipe: demo\ndata: {train: {source: mono.en, translate_with: model}}")
    code, _, errors = command("train", "my.yaml", *arguments.split("|"), "--out", "run")
    assert (code, message in errors) == (2, True), errors
    assert not (folder / "run").exists()
