import pytest

from raynmt.translation.search.unknown_tokens import spell_out
from raynmt.vocab.tokenizer import UNKNOWN_MARK

SOURCE = "Israel and Iran saw an ASTEROID, a foetal heart and Oedipus in Azerbaijan."


@pytest.mark.parametrize(
    ("translation", "expected"),
    [
        ("d'Isra_l, un astéro_de", "d'Israel, un astéroide"),
        ("f_tal, _dipe, Azerba_djan", "foetal, Oedipe, Azerbaidjan"),
        ("un c_ur, _ Paris, _tes-vous", "un c_ur, _ Paris, _tes-vous"),
    ],
)
def test_an_unknown_letter_is_taken_only_from_the_same_word_of_the_source(translation, expected):
    assert spell_out(translation.replace("_", UNKNOWN_MARK), SOURCE).replace(UNKNOWN_MARK, "_") == expected
