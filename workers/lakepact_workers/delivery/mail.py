"""Sends an alert by e-mail."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.messages import Message


def send(
    smtp_url: str, tls: ssl.SSLContext, timeout: float, address: str, message_id: str, message: Message
) -> None:
    if not smtp_url:
        raise DeliveryError("E-mail is not set up: set LAKEPACT_SMTP_URL.", final=True)
    server = urlsplit(smtp_url)
    options = dict(parse_qsl(server.query))
    mail = _compose(options.get("from", "lakepact@localhost"), address, message_id, message)
    host = server.hostname or ""
    try:
        smtp: smtplib.SMTP
        if server.scheme == "smtps":
            smtp = smtplib.SMTP_SSL(host, server.port or 465, timeout=timeout, context=tls)
        else:
            smtp = smtplib.SMTP(host, server.port or 587, timeout=timeout)
        with smtp:
            if server.scheme != "smtps":  # a password is never sent unencrypted, or to an unverified server
                _start_tls(smtp, tls, "required" if server.username else options.get("starttls", "optional"))
            if server.username:
                smtp.login(unquote(server.username), unquote(server.password or ""))
            smtp.send_message(mail)
    except OSError as error:
        raise DeliveryError(f"The mail server did not take the message ({_cause(error)}).") from None


def _start_tls(smtp: smtplib.SMTP, tls: ssl.SSLContext, mode: str) -> None:
    smtp.ehlo_or_helo_if_needed()
    if mode == "required":
        if not smtp.has_extn("starttls"):
            raise DeliveryError("The mail server does not offer STARTTLS, so nothing was sent.")
        smtp.starttls(context=tls)
    elif mode == "optional" and smtp.has_extn("starttls"):
        # As between mail servers (RFC 7435), any certificate will do: the alternative is no encryption at all.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname = False
        unverified.verify_mode = ssl.CERT_NONE
        smtp.starttls(context=unverified)


def _compose(sender: str, address: str, message_id: str, message: Message) -> EmailMessage:
    mail = EmailMessage()
    mail["From"] = sender
    mail["To"] = address
    # The title is one line, and "=?" would start an encoded word.
    mail["Subject"] = " ".join(message.title.replace("=?", "= ?").split())[:200]
    mail["Message-ID"] = f"<{message_id}@lakepact>"
    mail["Date"] = formatdate()
    mail.set_content("\n\n".join([message.title, *message.parts]))
    return mail


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(error, smtplib.SMTPResponseException):
        return f"{type(error).__name__}, code {error.smtp_code}"
    return type(error).__name__
