"""The forms that were submitted in the console, and what came of each."""

from sqlalchemy import Column, Connection, Double, Table, Text, delete, select, update

from lakepact_common.db.engine import Key, insert_new, metadata

MAX_PER_SUBJECT = 100

submitted_forms = Table(
    "submitted_forms",
    metadata,
    Column("id", Key, primary_key=True),
    Column("subject", Key, nullable=False, index=True),
    Column("outcome", Text),  # encrypted; null while the form is being handled
    Column("expires", Double, nullable=False),
)
_FORMS = submitted_forms.c


def add(connection: Connection, form_id: str, subject: str, expires: float) -> bool:
    """Returns False if the form is there already. The subject's oldest forms make room for it."""
    newest = select(_FORMS.id).where(_FORMS.subject == subject).order_by(_FORMS.expires.desc())
    if surplus := list(connection.execute(newest.offset(MAX_PER_SUBJECT - 1)).scalars()):
        connection.execute(delete(submitted_forms).where(_FORMS.id.in_(surplus)))
    return insert_new(connection, submitted_forms, id=form_id, subject=subject, expires=expires)


def set_outcome(connection: Connection, form_id: str, encrypted: str) -> None:
    connection.execute(update(submitted_forms).where(_FORMS.id == form_id).values(outcome=encrypted))


def outcome(connection: Connection, form_id: str, subject: str, now: float) -> str | None:
    query = select(_FORMS.outcome).where(
        _FORMS.id == form_id, _FORMS.subject == subject, _FORMS.expires > now
    )
    return connection.execute(query).scalar()


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(submitted_forms).where(_FORMS.expires < now))
