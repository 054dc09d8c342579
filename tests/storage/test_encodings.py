"""Western files are read, and other alphabets are refused instead of garbled."""

import pytest

from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.tables import delimited
from bnp_storage.tables.encoding import showing_guesses
from bnp_storage.tables.sources import open_tables

WESTERN = "Müller Größe Éloïse été à Núñez Conceição Þórður Sæþór Määttä Pöllö Yö Æbelø ÅÖ É.Ö. µg/l °C m² €€€ ½ “a” –"
OTHERS = [
    *(("cp1251", name) for name in ("Наталья", "Иван", "Пётр", "нет", "ОЛЬГА", "Юлія")),
    *(("cp1253", name) for name in ("Γιώργος", "Μαρία", "Άννα", "ΝΙΚΟΣ")),
    *(("koi8_r", "Сергей"), ("cp1255", "מרים"), ("cp1256", "فاطمة"), ("gbk", "张伟")),
]


def files_with(name):
    """On every row and on one; in a narrow table and a wide one."""
    for every, width in [(1, 1), (1, 30), (200, 3)]:
        rows = (f"{'Ann' if row % every else name} {row}{',1.25' * width}\n" for row in range(1, 201))
        yield "subject" + "".join(f",y{column}" for column in range(width)) + "\n" + "".join(rows)


def subjects(path, **layout):
    table = open_tables(path, Layout(**layout), ["subject"])[0]
    return [cell for batch in table.batches([0]) for cell in batch.cells[0].to_pylist()]


@pytest.mark.parametrize("name", [*WESTERN.split(), WESTERN])
def test_western_text_passes(name, save):
    for text in files_with(name):
        assert subjects(save(text.encode("cp1252")))[-1] == f"{name} 200"


@pytest.mark.parametrize(("encoding", "name"), OTHERS)
def test_other_alphabets_need_their_encoding_named(encoding, name, save):
    for text in files_with(name):
        path = save(text.encode(encoding))
        with pytest.raises(InputError, match="--encoding"):
            subjects(path)
    assert subjects(path, encoding=encoding)[-1] == f"{name} 200"


def test_the_first_accent_may_come_late(save):
    start = "subject,y\n" + f"a,{'1' * 1000}\n" * (delimited.BLOCK_BYTES // 1000)
    for encoding in ("cp1252", "utf-8"):
        assert subjects(save(f"{start}Zoë,1\n".encode(encoding)))[-1] == "Zoë"
    with pytest.raises(InputError, match="--encoding"):
        subjects(save(f"{start}Иван,1\n".encode("cp1251")))


def test_a_guess_is_shown_once_and_only_to_who_asks(save, capsys, recwarn):
    path = save("subject,°C\nZoë,1\n".encode("cp1252"))
    subjects(path)
    with showing_guesses():
        subjects(path, encoding="cp1252")
        subjects(save("subject,y\nZoë,1\n", "utf8.csv"))
    assert capsys.readouterr() == ("", "")
    with showing_guesses():
        subjects(path)
        subjects(path)
    assert capsys.readouterr().err.count("Windows-1252, which gives 'Zoë'") == 1
    assert not recwarn
