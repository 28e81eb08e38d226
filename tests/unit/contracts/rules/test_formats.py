"""The patterns of the text formats. Where Python has a parser for a format, that is the judge."""

import base64
import ipaddress
from datetime import date

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from lakepact_contracts.rules import formats


def matches(name, text):
    return bool(re2.search(formats.pattern(name), text))


def parses(parser, text):
    try:
        parser(text)
    except ValueError:
        return False
    return True


def joined(separator, parts, most):
    return st.lists(st.sampled_from(parts), max_size=most).map(separator.join)


@given(joined(".", ["0", "00", "01", "9", "199", "255", "256", ""], 5) | st.ip_addresses(v=4).map(str))
@settings(max_examples=300)
def test_ipv4(text):
    assert matches("ipv4", text) == parses(ipaddress.IPv4Address, text)


@given(joined(":", ["", "0", "a", "FFFF", "12345", "1.2.3.4"], 9) | st.ip_addresses(v=6).map(str))
@settings(max_examples=500)
def test_ipv6(text):
    assert matches("ipv6", text) == parses(ipaddress.IPv6Address, text)


@pytest.mark.parametrize("year", [1900, 2000, 2023, 2024, 2100])
def test_date(year):
    for text in (f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)):
        assert matches("date", text) == parses(date.fromisoformat, text), text


@given(st.binary(max_size=9))
def test_byte(content):
    text = base64.b64encode(content).decode()
    assert matches("byte", text)
    assert not matches("byte", f"{text}A")


@pytest.mark.parametrize(
    ("name", "passing", "failing"),
    [
        (
            "email",
            ["a.b@example.com", '"a b"@x.org', "zoë@bücher.de"],
            ["a..b@x.org", "a@", "a b@x.org", "a@-x.org"],
        ),
        ("uuid", ["123E4567-e89b-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
        ("uri", ["https://example.com/a%20b?c=d#e", "urn:isbn:1"], ["/a", "https://a b", "http://x/%zz"]),
        ("uri-reference", ["../a#b", ""], ["a#b#c"]),
        ("hostname", ["a-1.example.com", "localhost"], ["-a.com", "a_b.com", "a" * 64]),
        ("time", ["23:59:60Z", "01:02:03.5+01:00"], ["24:00:00", "1:02:03"]),
        (
            "date-time",
            ["2024-02-29T12:00:00Z", "2024-02-29 12:00:00"],
            ["2023-02-29T12:00:00Z", "2024-02-29"],
        ),
        ("YYYY-MM-DD HH:MM:SS", ["2024-01-01 10:45:30"], ["2024-01-01 10:45:61"]),
        ("hh:mm", ["23:59"], ["24:00"]),
        ("hh:mm a", ["11:59 PM"], ["23:59 PM"]),
        ("dd.MM.yyyy HH:mm", ["31.01.2024 23:59"], ["31x01x2024 23:59", "01.13.2024 00:00"]),
        (
            "yyyy-MM-dd'T'HH:mm[:ss]XXX",
            ["2024-01-31T10:00Z", "2024-01-31T10:00:01+02:00"],
            ["2024-02-30T10:00Z"],
        ),
    ],
)
def test_examples(name, passing, failing):
    assert [text for text in passing + failing if matches(name, text)] == passing


@pytest.mark.parametrize("name", ["yyyy-MM-dd G", "HH:mm[", "]HH["])
def test_a_pattern_that_cannot_be_checked_is_an_error(name):
    with pytest.raises(ValueError, match=r"no such format|brackets"):
        formats.pattern(name)
