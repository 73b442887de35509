import pytest

from acphub.cli.terminal.questions import filled
from acphub.client.asks import Elicitation

FORM = Elicitation(
    "Deploy?",
    requested_schema={
        "required": ["branch"],
        "properties": {
            "branch": {"type": "string"},
            "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
            "copies": {"type": "integer", "minimum": 1, "default": 2},
            "share": {"type": "number"},
            "dry": {"type": "boolean"},
            "zones": {"type": "array", "items": {"type": "string", "enum": ["eu", "us"]}},
        },
    },
)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("branch", "1", "1"),
        ("size", "small", "s"),
        ("size", "1", "s"),
        ("copies", "", 2),
        ("copies", "3", 3),
        ("share", "0.5", 0.5),
        ("dry", "No", False),
        ("zones", "us, 1", ["us", "eu"]),
    ],
)
def test_what_a_person_writes_gets_the_field_s_type(name, text, value):
    assert filled(FORM, name, text) == {name: value}


def test_an_optional_field_may_stay_empty():
    assert filled(FORM, "dry", "") == {}


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("branch", "", "needs a value"),
        ("size", "xl", "one of: s"),
        ("copies", "1.5", "whole number"),
        ("copies", "0", "at least 1"),
        ("share", "nan", "a number"),
        ("dry", "maybe", "yes or no"),
        ("colour", "red", "It has: branch"),
    ],
)
def test_a_wrong_value_is_explained(name, text, complaint):
    with pytest.raises(ValueError, match=complaint):
        filled(FORM, name, text)
