"""Principals and subjects. A subject is `user:NAME`, `client:NAME`, `group:NAME` or `role:NAME`."""

from dataclasses import dataclass

from lakepact_common.errors import BadRequestError

KINDS = ("user", "client", "group", "role")
SHARE = "share:"  # starts the subject of a share, to which nothing can be granted
MAX_NAME = 200


@dataclass(frozen=True, slots=True)
class Principal:
    subject: str
    groups: tuple[str, ...] = ()
    via: str = ""  # the subject of the engine that acts on this principal's behalf
    asserted: bool = False  # True if that engine named the user without presenting the user's token
    shared: frozenset[str] | None = None  # for a share, the ids of the only tables that it may read

    @property
    def name(self) -> str:
        return display_name(self.subject)

    @property
    def subjects(self) -> list[str]:
        return [self.subject, *(f"group:{group}" for group in self.groups)]

    @property
    def unrestricted(self) -> bool:
        return not self.subject


SUPERUSER = Principal("")  # the catalog itself, and every caller when authentication is off


def parse_subject(text: str) -> str:
    """Returns a subject as `kind:NAME`. A name without a kind is a user."""
    kind, colon, name = text.strip().partition(":")
    if not colon or kind.lower() not in KINDS:
        kind = "user"
        name = text.strip()
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise BadRequestError(
            f"A user, client, group or role has a name of 1 to {MAX_NAME} printable characters"
        )
    return f"{kind.lower()}:{name}"


def parse_subject_or_share(text: str) -> str:
    subject = parse_subject(text)
    return subject.removeprefix("user:").lower() if text.strip().lower().startswith(SHARE) else subject


def display_name(subject: str) -> str:
    """Returns the shortest text that `parse_subject` turns into this subject."""
    name = subject.removeprefix("user:")
    return subject if name.partition(":")[0].lower() in (*KINDS, "share") and ":" in name else name


ANONYMOUS = Principal("nobody")  # the caller of a route that needs no authentication
