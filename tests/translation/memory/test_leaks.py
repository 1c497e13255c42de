import pytest

from raynmt.translation.memory.leaks import LeakChecker
from raynmt.translation.memory.match import Unit

TAKE = Unit("Take Zomig with water.", "Prenez Zomig avec de l'eau.")
DO_NOT = Unit("Do not take it with food.", "Ne le prenez pas avec de la nourriture.")
REPORT = Unit("The full report for Zomig is here.", "Le rapport complet est ici.")


@pytest.mark.parametrize(
    ("unit", "source", "translation", "message"),
    [
        (TAKE, "Take Lasix with milk.", "Prenez Zomig avec du lait.", "has Zomig"),
        (Unit("Wait 30 days.", "Attendez 30 jours."), "Wait a month.", "Attendez 30 mois.", "has 30"),
        (DO_NOT, "Take it with milk.", "Ne le prenez pas avec du lait.", "negation"),
        (TAKE, "Don’t take Zomig with milk.", "Prenez Zomig avec du lait.", "negation"),
        (REPORT, "The full report for Lasix is here.", REPORT.target, "lacks Lasix"),
        (REPORT, "A report", REPORT.target, "quite different"),
        (TAKE, "Take Lasix with water.", "Prenez Lasix avec de l'eau.", None),
        (TAKE, "Never take Zomig with water.", "Ne prenez jamais Zomig avec de l'eau.", None),
        (DO_NOT, "Only take it with food.", "Ne le prenez qu’avec de la nourriture.", None),
        (DO_NOT, "Do not take it with milk.", "Évitez de le prendre avec du lait.", None),
    ],
)
def test_what_only_the_unit_says_is_a_violation(unit, source, translation, message):
    found = [each.message for each in LeakChecker("en", "fr").violations(source, translation, [unit])]
    assert [message in each for each in found] == [True] * (message is not None)


def test_a_unit_that_differs_in_negation_is_not_used_where_the_result_cannot_be_checked():
    assert not LeakChecker("en", "tr").is_checkable("Take it with food.", DO_NOT)
    assert LeakChecker("en", "tr").is_checkable("Do not take it with milk.", DO_NOT)
    assert LeakChecker("en", "fr").is_checkable("Take it with food.", DO_NOT)
