"""What each `format` allows: an RE2 pattern for text, and a range for numbers."""

import re

_HEX = "[0-9A-Fa-f]"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
# RFC 6531 allows any letter in an address.
_ATOM = r"(?:[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]|[^\x00-\xa0])+"
_MAIL_LETTER = r"(?:[A-Za-z0-9]|[^\x00-\xa0])"
_MAIL_LABEL = rf"{_MAIL_LETTER}+(?:-+{_MAIL_LETTER}+)*"
_URI_TEXT = rf"(?:[A-Za-z0-9._~:/?@!$&'()*+,;=\[\]-]|%{_HEX}{{2}})*"
_URI_REFERENCE = f"{_URI_TEXT}(?:#{_URI_TEXT})?"
_URI = f"[A-Za-z][A-Za-z0-9+.-]*:{_URI_REFERENCE}"
_MONTH = "(?:0[1-9]|1[0-2])"
_HOUR = "(?:[01][0-9]|2[0-3])"
_SIXTY = "[0-5][0-9]"
_FOURS = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    f"(?:[0-9]{{4}}-(?:{_MONTH}-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    f"|(?:[0-9]{{2}}{_FOURS}|(?:00|{_FOURS})00)-02-29)"
)
_TIME = rf"{_HOUR}:{_SIXTY}:(?:{_SIXTY}|60)(?:\.[0-9]+)?(?:[Zz]|[+-]{_HOUR}:{_SIXTY})?"


def _ipv6() -> str:
    """RFC 3986, section 3.2.2: eight groups, of which the last two may be an IPv4 address, or fewer around `::`."""
    group = f"{_HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{_IPV4})"
    endings = [f"(?:{group}:){{{count}}}{last_two}" for count in range(5, -1, -1)] + [group, ""]
    shortened = [
        (f"(?:(?:{group}:){{0,{before - 1}}}{group})?" if before else "") + f"::{ending}"
        for before, ending in enumerate(endings)
    ]
    return f"(?:{'|'.join([f'(?:{group}:){{6}}{last_two}', *shortened])})"


TEXT = {
    "email": (
        rf'(?:{_ATOM}(?:\.{_ATOM})*|"(?:[ !#-\[\]-~]|\\[ -~])*")'
        rf"@(?:{_MAIL_LABEL}(?:\.{_MAIL_LABEL})*|\[(?:{_IPV4}|IPv6:{_ipv6()})\])"
    ),
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": _URI,
    "url": _URI,
    "uri-reference": _URI_REFERENCE,
    "hostname": rf"{_HOSTNAME}\.?",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "byte": "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt ]{_TIME}",
}
ANY_VALUE = ("password", "binary", "f64")

_FLOAT_MAX = (2**24 - 1) * 2**104
NUMBERS = {
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 24, 32, 64, 128)},
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 24, 32, 64, 128)},
    "tinyint": (-128, 255),  # it is signed in some engines, and not in others
    "f32": (-_FLOAT_MAX, _FLOAT_MAX),
}
# The spellings of OpenAPI and of NumPy.
SYNONYMS = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "float": "f32",
    "float32": "f32",
    "double": "f64",
    "float64": "f64",
    "datetime": "date-time",
    "base64": "byte",
    "guid": "uuid",
}

_TIME_TOKEN = re.compile(r"[yuY]{4}-MM-(?:dd|DD)|'[^']*'|([A-Za-z])\1*|.", re.DOTALL)
_OFFSET = f"[+-]{_HOUR}"
_TIME_FIELDS = {
    spelling: pattern
    for spellings, pattern in (
        ("yyyy uuuu YYYY", "[0-9]{4}"),
        ("yy uu YY", "[0-9]{2}"),
        ("MM hh", _MONTH),
        ("M h", "(?:0?[1-9]|1[0-2])"),
        ("MMM", "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"),
        ("dd DD", "(?:0[1-9]|[12][0-9]|3[01])"),
        ("d", "(?:0?[1-9]|[12][0-9]|3[01])"),
        ("HH", _HOUR),
        ("H", "(?:[01]?[0-9]|2[0-3])"),
        ("mm ss", _SIXTY),
        ("m s", "[0-5]?[0-9]"),
        ("a", "[AP]M"),
        ("T", "T"),
        # ODCS itself writes `Z` for any ISO 8601 offset.
        ("Z ZZ ZZZ X", f"(?:Z|{_OFFSET}(?::?{_SIXTY})?)"),
        ("XX", f"(?:Z|{_OFFSET}{_SIXTY})"),
        ("XXX ZZZZZ", f"(?:Z|{_OFFSET}:{_SIXTY})"),
        ("xxx", f"{_OFFSET}:{_SIXTY}"),
        ("[", "(?:"),
        ("]", ")?"),
        ("''", "'"),
    )
    for spelling in spellings.split()
}


def pattern(name: str) -> str:
    """Takes a name in `TEXT`, or a pattern of the JDK's DateTimeFormatter. Raises ValueError for anything else."""
    return f"^(?:{TEXT.get(name) or _time_pattern(name)})$"


def _time_pattern(text: str) -> str:
    """`HH:MM:SS`, and `hh` without AM or PM, are read as people mean them, and not as the JDK would."""
    text = re.sub("(?<=:mm:)SS(?!S)", "ss", re.sub("(?<=[Hh]:)MM", "mm", text))
    text = text if "a" in text else text.replace("hh", "HH")
    parts = []
    depth = 0
    for match in _TIME_TOKEN.finditer(text):
        token = match[0]
        depth += (token == "[") - (token == "]")
        if depth < 0:
            break
        if token in _TIME_FIELDS:
            parts.append(_TIME_FIELDS[token])
        elif match[1] == "S" and len(token) <= 9:
            parts.append(f"[0-9]{{{len(token)}}}")
        elif match[1]:
            raise ValueError(f"Lakepact knows no such format, and no date field {token!r}")
        elif token[0].isalpha() and len(token) > 1:
            parts.append(_DATE)
        else:
            parts += (f"\\x{{{ord(character):x}}}" for character in token.strip("'"))
    if depth:
        raise ValueError("its square brackets do not match")
    return "".join(parts)
