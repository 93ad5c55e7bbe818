"""Programs and files from earlier releases keep working. docs/contributing.md has the rules."""

import listing
import pytest
import stored

import tf_sparseconv as sc


@pytest.mark.parametrize("file", listing.LISTINGS)
def test_nothing_listed_has_changed_incompatibly(file):
    assert listing.broken(file) == []


@pytest.mark.parametrize("file", listing.LISTINGS)
def test_everything_is_listed(file):
    assert listing.LISTINGS[file][0]() == listing.listed(file), "Run tests/promises/listing.py."


def test_a_break_can_be_meant_unless_stored_files_hold_the_name(monkeypatch):
    gone = {"sc.gone": "", "command:gone": "()", "saved:tf_sparseconv>Gone": "", "TfscGone": ""}
    monkeypatch.setattr(listing, "listed", lambda file: gone)
    assert listing.broken("api.txt") == [*gone]
    assert listing.broken("api.txt", meant=gone) == ["saved:tf_sparseconv>Gone", "TfscGone"]


@pytest.mark.parametrize(
    ("new", "works"),
    [
        ("(a=0, b=1, e=0, *, c=2, d=0, **k)", True),
        ("(a, b=1, c=2, **k)", True),
        ("(z, b=1, *, c=2, **k)", False),
        ("(a, *, b=1, c=2, **k)", False),
        ("(a, b=2, *, c=2, **k)", False),
        ("(a, b=1, *, c=2, d, **k)", False),
        ("(a, b=1, **k)", False),
        ("(a, b=1, *, c=2)", False),
        ("", False),
    ],
)
def test_the_rule_for_calls(new, works):
    assert listing.call_still_works("(a, b=1, *, c=2, **k)", new) == works


@pytest.mark.parametrize(
    ("old", "new", "works"),
    [
        ('s: "max"', 's: "max" s: "min"', True),
        ("attr {", 'attr { name: "n" type: "int" default_value { i: 0 } } attr {', True),
        ("attr {", 'attr { name: "n" type: "int" } attr {', False),
        ('s: "max"', "", False),
        ("b: false", "b: true", False),
        ('"reverse"', '"backward"', False),
        ("DT_VARIANT", "DT_INT32", False),
    ],
)
def test_the_rule_for_ops(old, new, works):
    definition = listing.listed("ops.txt")["TfscReduce"]
    assert listing.op_still_works(definition, definition.replace(old, new, 1)) == works


@pytest.mark.slow
def test_stored_models_give_their_stored_outputs():
    present = set()
    for folder in (listing.FOLDER / "stored").iterdir():
        for model in stored.check(folder).values():
            present |= {type(layer).__name__ for layer in model._flatten_layers()}
    assert {*sc.layers.__all__, *sc.models.__all__} - present == set()
