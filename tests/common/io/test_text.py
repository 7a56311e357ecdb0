import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsteer.common.errors import UserError
from capsteer.common.io.text import Encoding, decode

GOVERNED = Encoding(setting="my.encoding")
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}
# Texts that detectors take for noise or for another encoding.
SHORT = [
    "",
    "é",
    "“hi” – 5€ ½ °C",
    "ÀÉÎÕÜ ñ ß",
    "Un garçon à côté d'un bébé",
    "\x1b[0m é",
    "coding: cp1252 é",
]


@pytest.mark.parametrize("text", [*SHORT, "Ã©", "一只狗", "😀", "+/v8 é"])
def test_short_unicode_files_are_read_without_a_warning(text, capsys):
    for raw in (text.encode(), *(mark + text.encode(codec) for codec, mark in MARKS.items())):
        assert decode(raw, "x") == decode(raw, "x", Encoding("cp1251")) == text
    assert not capsys.readouterr().err


@given(st.text(st.characters(categories=["Ll", "Lu", "Po", "Sc", "Nd"], max_codepoint=0x33F)))
def test_valid_utf8_is_always_read_as_utf8(text):
    assert decode(text.encode(), "x") == decode(text.encode(), "x", Encoding("gbk")) == text


@pytest.mark.parametrize("text", SHORT[1:])
def test_short_windows_files_are_read_with_a_warning(text, capsys):
    assert decode(f"a\r{text}".encode("cp1252"), "x") == f"a\n{text}"
    assert "x, line 2: not UTF-8" in capsys.readouterr().err


def test_a_guess_is_quoted_and_names_the_setting_only_if_there_is_one(capsys):
    decode("Кошка".encode("cp1251"), "x", GOVERNED)
    warning = capsys.readouterr().err
    assert "'Êîøêà'" in warning and "name its encoding with my.encoding" in warning
    decode("Кошка".encode("cp1251"), "x")
    assert "name its encoding" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Windows-1251", "Кошка"),
        ("KOI8-R", "Кошка"),
        ("utf-16-le", "Кошка"),
        ("utf-8-sig", "Кошка"),
        ("latin1", "café"),
        ("cp1252", "Gruß“"),  # its last two bytes are also a letter of UTF-8
        ("gbk", "一只狗"),
        ("shift_jis", "犬が走る"),
        ("iso-2022-jp", "犬が走る"),
    ],
)
def test_a_named_encoding_is_read_without_a_warning(name, text, capsys):
    assert decode(f"é\n{text}".encode(name, "replace"), "x", Encoding(name)).endswith(f"\n{text}")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("raw", "named", "message"),
    [
        ("Кошка\nсидит\n".encode().replace(b"\xb4", b"\xff"), "", "line 2: not valid utf-8"),
        ("😀\n".encode() + b"caf\xe9", "", "line 2: not valid utf-8"),
        (codecs.BOM_UTF8 + b"a\r\ncaf\xe9", "", "line 2: not valid utf-8"),
        (b"a\n\n\x81", "", "line 3: not valid utf-8"),
        (b"a\ncaf\xe9", "utf-8", "line 2: not valid utf-8"),
        (b"\xca\n\x98", "cp1251", "line 2: not valid cp1251"),
        ("a dog".encode("utf-16")[:-1], "", "not plain text"),
        ("a dog".encode("utf-16-le"), "", "not plain text"),
        (b"\x89PNG\0\x81", "", "not plain text"),
    ],
)
def test_damaged_files_are_refused_with_the_place_and_the_setting(raw, named, message):
    with pytest.raises(UserError, match=rf"x.* {message}\. .*my\.encoding"):
        decode(raw, "x", Encoding(named, GOVERNED.setting))


def test_a_long_run_of_carriage_returns_is_read_in_one_pass():
    """Scanning the run again from each of its places would take hours."""
    assert decode(b"a" + b"\r" * 5_000_000 + b"b\r\r\nc", "file") == "a" + "\n" * 5_000_000 + "b\nc"
