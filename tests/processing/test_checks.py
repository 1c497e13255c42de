import pytest

from raynmt.processing.checks import check_loop, check_numbers


@pytest.mark.parametrize(
    ("source", "translation", "problem"),
    [
        ("1,000.50 at 10:05", "1\u202f000,50 à 10 h 5", None),
        ("3 dogs and two cats", "Trois chiens et 2 chats", None),
        ("25 dogs", "٢٥ كلبا", None),
        ("3 dogs", "Deux chiens", "lacks 3"),
        ("Bus 42", "Le bus 24", "lacks 42 and adds 24"),
        ("7 by 7", "7", "lacks 7"),
        ("A bus", "Le bus 9", "adds 9"),
    ],
)
def test_numbers_are_compared_whatever_their_form(source, translation, problem):
    warning = check_numbers(source, translation)
    assert (warning and warning.message.partition("the translation ")[2]) == problem


@pytest.mark.parametrize(
    ("source", "translation", "loops"),
    [
        ("A dog.", "Un chien, chien, chien.", True),
        ("A dog.", "Un chien sur la plage un chien sur la plage.", True),
        ("A dog.", "我的狗的狗的狗。", True),
        ("We wash.", "Nous nous lavons, très très vite.", False),
        ("No, no, no!", "Non, non, non !", False),
    ],
)
def test_a_loop_is_a_repetition_that_the_source_lacks(source, translation, loops):
    assert (check_loop(source, translation) is not None) == loops
