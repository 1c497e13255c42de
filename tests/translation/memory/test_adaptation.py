import pytest

from raynmt.translation.memory.adaptation import Adapter
from raynmt.translation.memory.match import Unit


@pytest.mark.parametrize(
    ("language", "source", "target", "text", "expected"),
    [
        ("fr", "Take 3 tablets.", "Prenez 3 comprimés.", "Take 14 tablets.", "Prenez 14 comprimés."),
        ("fr", "Page 3 of 9", "Sur 9, page 3", "Page 9 of 30", "Sur 30, page 9"),
        ("fr", "From 5 to 5 kg", "De 5 à 5 kg", "From 7 to 7 kg", "De 7 à 7 kg"),
        ("fr", "Add 2.5 ml.", "Ajoutez 2,5\xa0ml.", "Add 7.25 ml.", "Ajoutez 7,25\xa0ml."),
        ("fr", "See section 4.4", "Voir rubrique 4.4", "See section 4.8", "Voir rubrique 4.8"),
        ("de", "For 1,500 euros", "Für 1.500 Euro", "For 12,750 euros", "Für 12.750 Euro"),
        ("ru", "Delete 22 files", "Удалить 22 файла", "Delete 3 files", "Удалить 3 файла"),
        ("zh", "Step 1", "第1步", "Step 2", "第2步"),
        ("fr", "Hello %s!", "Bonjour %s !", "Hello {name}!", "Bonjour {name} !"),
        ("fr", "Copy {a} to {b}", "Dans {b}, copiez {a}", "Copy {b} to {a}", "Dans {a}, copiez {b}"),
        ("fr", "Copy {a} to {b}", "Dans {b}, copiez {a}", "Copy %s to %s", "Dans %2$s, copiez %1$s"),
        ("fr", "Copy {a} to {b}", "Copiez {a} dans {b}", "Copy %s to %s", "Copiez %s dans %s"),
        ("fr", "Copy %s to %s", "Dans %2$s, copiez %1$s", "Copy {a} to {b}", "Dans {b}, copiez {a}"),
        ("fr", "Copy %s 3 times to %s", "Copiez %s 3 fois en %s", "Copy %s 4 times to %s", "Copiez %s 4 fois en %s"),
        ("fr", "See https://a.org/x", "Voir https://a.org/x", "See https://b.org/y", "Voir https://b.org/y"),
        ("fr", "A <b>red</b> car", "Une auto <b>rouge</b>", "A <g1>red</g1> car", "Une auto <g1>rouge</g1>"),
    ],
)
def test_new_values_take_the_places_and_the_form_of_the_old(language, source, target, text, expected):
    assert Adapter("en", language).adapt(Unit(source, target), text) == expected


@pytest.mark.parametrize(
    ("language", "source", "target", "text"),
    [
        ("fr", "Found 1 file(s)", "1 fichier trouvé", "Found 2 file(s)"),
        ("fr", "Take 2.5 tablets", "Prenez 2,5 comprimés", "Take 1.5 tablets"),
        ("ru", "Delete 2 files", "Удалить 2 файла", "Delete 5 files"),
        ("", "Delete 2 files", "Удалить 2 файла", "Delete 5 files"),
        ("fr", "From 5 to 5 kg", "De 5 à 5 kg", "From 5 to 7 kg"),
        ("fr", "From 5 to 5 kg", "De 5 à 5 kg", "From 6 to 7 kg"),
        ("fr", "Take 3 tablets", "Prenez trois comprimés", "Take 4 tablets"),
        ("fr", "Take 2 tablets twice", "Prenez 2 comprimés 2 fois", "Take 4 tablets twice"),
        ("fr", "Take 2 tablets twice", "Prenez deux comprimés 2 fois", "Take 4 tablets twice"),
        ("fr", "Walk 5 miles", "Marchez 5 milles (8 km)", "Walk 6 miles"),
        ("fr", "Add 500 ml", "Ajoutez 500 ml", "Add 1,500 ml"),
        ("fr", "Add 2.5 ml", "Ajoutez 25 ml", "Add 3.5 ml"),
        ("fr", "Open at 10 am", "Ouvert à 10 h", "Open at 12 am"),
        ("fr", "On May 2", "Le 2 mai", "On May 1"),
        ("fr", "Floor 3", "3e étage", "Floor 4"),
        ("it", "On May 5", "Il 5 maggio", "On May 8"),
        ("tr", "At 5", "5'te", "At 6"),
        ("en", "Une dose de 5 mg", "A 5 mg dose", "Une dose de 8 mg"),
        ("fr", "Price of XK-482", "Prix de XK-482", "Price of AB-123"),
        ("fr", "Delete 3 files", "Supprimer 3 fichiers", "Delete %d files"),
        ("fr", "Delete 3 files", "Supprimer 3 fichiers", "Delete -3 files"),
        ("fr", "Delete 3 files", "Supprimer 3 fichiers", "delete 4 Files"),
        ("fr", "Hello %s", "Bonjour", "Hello {name}"),
        ("fr", 'See <img alt="a dog">', 'Voir <img alt="a dog">', 'See <img alt="a cat">'),
        ("fr", "A <b>red</b> car", "Une auto <b>rouge</b>", "A </i>red<i> car"),
    ],
)
def test_a_unit_is_not_reused_where_the_result_could_be_wrong(language, source, target, text):
    assert Adapter("fr" if language == "en" else "en", language).adapt(Unit(source, target), text) is None
