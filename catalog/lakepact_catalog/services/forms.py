"""Remembers each form that a browser submits, so that it acts only once and its text can be shown again."""

import hmac
from dataclasses import dataclass

import orjson
from pydantic import BaseModel

from lakepact_catalog.store import submitted_forms
from lakepact_common.encryption import SecretCipher
from lakepact_events.outbox.log import EventLog

KEPT_SECONDS = 8 * 3600

Fields = dict[str, list[str]]


class FormOutcome(BaseModel):
    location: str  # the page that the browser goes to next
    action: str = ""  # the path that the form was sent to
    fields: Fields = {}  # only if that page shows the form again
    notice: str = ""
    error: str = ""
    question: str = ""  # what the user must confirm before the form acts
    secret: str = ""  # a result that is shown once


@dataclass(frozen=True)
class FormService:
    """A form belongs to the subject who sent it, and not to a session, so it outlasts signing in again."""

    log: EventLog
    cipher: SecretCipher

    def identify(self, subject: str, action: str, fields: Fields) -> str:
        """Returns the same id for both requests of a double click. It is keyed, since a form may hold secrets."""
        content = orjson.dumps([subject, action, fields])
        return hmac.new(self.cipher.derive_keys("submitted forms")[0], content, "sha256").hexdigest()[:32]

    def begin(self, subject: str, form_id: str) -> bool:
        """Returns False if another request has begun to handle this form."""
        with self.log.database.write() as connection:
            return submitted_forms.add(connection, form_id, subject, self.log.clock() + KEPT_SECONDS)

    def finish(self, form_id: str, outcome: FormOutcome) -> None:
        with self.log.database.write() as connection:
            submitted_forms.set_outcome(connection, form_id, self.cipher.encrypt(outcome.model_dump_json()))

    def outcome(self, subject: str, form_id: str) -> FormOutcome | None:
        with self.log.database.read() as connection:
            sealed = submitted_forms.outcome(connection, form_id, subject, self.log.clock())
        if sealed is None or not self.cipher.can_decrypt(sealed):
            return None
        return FormOutcome.model_validate_json(self.cipher.decrypt(sealed))
