import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from raynmt.config.schema import VocabConfig
from raynmt.data import demo
from raynmt.storage.text import normalize
from raynmt.vocab.learning import learn

SOURCES, TARGETS = map(list, zip(*demo.generate("demo:valid"), strict=True))


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def subwords(request):
    return learn(SOURCES, TARGETS, VocabConfig(type=request.param, size=400), ["bt"])[0].source


@given(st.text(st.characters(codec="utf-8")) | st.text("ab \t\u2581\u00a0\u202f<>/s"))
@example("</s> <unk> <s><pad> <tag:bt> <0x0A>")
@example("\u2581a \u2581\u2581 b  c\u00a0! ﬁ ½ Ｆ 🙂 \ufffd")
def test_any_text_survives_and_holds_no_special_token(subwords, text):
    (ids,) = subwords.encode([normalize(text)]).tolist()
    assert subwords.decode(ids) == normalize(text)
    assert not set(ids) & {0, 1, 2, 3, subwords.tag_id("bt")}


@given(st.lists(st.lists(st.sampled_from(["", "the", "cat", "cats.", "\t", "é中", "chienne"])).map(" ".join)))
def test_encoding_by_words_equals_sentencepiece(subwords, lines):
    lines = [normalize(line) for line in lines]
    assert subwords.encode(lines).tolist() == sentencepiece.SentencePieceProcessor(model_proto=subwords.stored).encode(
        lines
    )


def test_a_size_that_does_not_fit_adapts_and_says_so():
    vocabularies, (notice,) = learn(SOURCES, TARGETS, VocabConfig(size=30_000), [])
    assert (
        notice
        == f"vocab.size=30000 is too large for this corpus, so the vocabulary has {len(vocabularies.source)} entries."
    )
    chinese = ["".join(chr(0x4E00 + (7 * line + n) % 900) for n in range(9)) for line in range(400)]
    vocabularies, (notice,) = learn(chinese, TARGETS, VocabConfig(size=300), [])
    assert "too small for this corpus's alphabet" in notice
    assert max(vocabularies.source.encode(chinese).lengths) <= 12


def test_words_keep_the_most_frequent_and_mark_the_rest():
    config = VocabConfig(type="word", size=8, target_size=9)
    vocabularies, _ = learn(["a cat, a dog.", "a cat, a hen."], ["un chat", "un </s>"], config, [])
    ids = vocabularies.source.encode(["a dog, a cat."]).tolist()[0]
    assert ids[1] == vocabularies.source.special_ids.unk == 3
    assert vocabularies.source.decode(ids) == "a <unk>, a cat."
    assert not vocabularies.joint


def test_a_vocabulary_names_its_special_and_suppressed_tokens(subwords):
    special = subwords.special_ids
    names = [subwords.pieces[token] for token in (special.bos, special.pad, special.eos, special.unk)]
    assert names == ["<s>", "<pad>", "</s>", "<unk>"]
    suppressed = [subwords.pieces[token] for token in subwords.suppressed_ids]
    assert suppressed == ["<s>", "<pad>", "<tag:bt>", "<unk>", "<0x00>", "<0x0A>", "<0x0B>", "<0x0C>", "<0x0D>"]
