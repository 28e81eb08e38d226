"""Makes every HTTP request to an address that a user gave, within the egress policy and a time limit."""

import asyncio
import socket
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx

from lakepact_common import tracing
from lakepact_common.lazy import lazy
from lakepact_workers.delivery.egress_policy import BlockedAddressError, EgressPolicy
from lakepact_workers.delivery.errors import DeliveryError

MAX_RETRY_AFTER = 24 * 3600


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def error(self, receiver: str = "The receiver", reason: str = "", final: bool = False) -> DeliveryError:
        message = f"{receiver} answered {self.status}{f': {reason}' if reason else ''}."
        if 300 <= self.status < 400:
            message += " Redirects are not followed."
        retry_after = _parse_retry_after(self.headers.get("retry-after", ""))
        return DeliveryError(message, final, self.status == 410, retry_after)

    def require_success(self) -> None:
        if not self.is_success:
            raise self.error()


@dataclass(frozen=True)
class GuardedClient:
    egress: EgressPolicy
    timeout: float = 15

    def request(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str], max_reply_bytes: int = 0
    ) -> Reply:
        """Returns any reply, with its body cut to `max_reply_bytes`. The names of `headers` are in lower case."""
        headers = {"content-type": "application/json", "user-agent": "lakepact", **headers}
        if traceparent := tracing.traceparent():
            headers["traceparent"] = traceparent
        try:
            return asyncio.run(self._request(method, httpx.URL(url), body, headers, max_reply_bytes))
        except BlockedAddressError as error:
            raise DeliveryError(str(error), final=True) from None
        except (httpx.InvalidURL, UnicodeError):
            raise DeliveryError("The URL cannot be used.", final=True) from None
        except (TimeoutError, httpx.TimeoutException):
            raise DeliveryError(f"No answer within {self.timeout:g} seconds.") from None
        except socket.gaierror:
            raise DeliveryError("The host name does not resolve.") from None
        except (httpx.HTTPError, OSError) as error:
            certificate = " Its certificate is not trusted." if "CERTIFICATE_VERIFY" in str(error) else ""
            raise DeliveryError(
                f"The receiver cannot be reached ({type(error).__name__}).{certificate}"
            ) from None

    @lazy
    def tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def _request(
        self, method: str, url: httpx.URL, body: bytes, headers: dict[str, str], max_reply_bytes: int
    ) -> Reply:
        host = url.raw_host.decode()
        port = url.port or (443 if url.scheme == "https" else 80)
        async with asyncio.timeout(self.timeout):
            address_infos = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(str(sockaddr[0]) for *_, sockaddr in address_infos))
            self.egress.check(host, port, addresses)
            headers = {**headers, "host": url.netloc.decode(), "accept-encoding": "identity"}
            timeout = httpx.Timeout(self.timeout, connect=self.timeout / 3)
            async with httpx.AsyncClient(verify=self.tls, trust_env=False, timeout=timeout) as client:

                async def send_to(address: str) -> Reply:
                    # Connect to the address that was checked, because a second lookup could return another.
                    target = url.copy_with(host=address)
                    async with client.stream(
                        method, target, content=body, headers=headers, extensions={"sni_hostname": host}
                    ) as reply:
                        return Reply(reply.status_code, reply.headers, await _read(reply, max_reply_bytes))

                for address in addresses[:-1]:
                    try:
                        return await send_to(address)
                    except (httpx.ConnectError, httpx.ConnectTimeout):
                        continue
                return await send_to(addresses[-1])


async def _read(reply: httpx.Response, max_bytes: int) -> bytes:
    """The bytes are not decompressed, so a small reply cannot grow into a large one."""
    body = bytearray()
    if max_bytes:
        async for chunk in reply.aiter_raw():
            body += chunk
            if len(body) >= max_bytes:
                break
    return bytes(body[:max_bytes])


def _parse_retry_after(header: str) -> float:
    """Returns the seconds to wait. The header has either a number of seconds or a date."""
    try:
        if header.isdecimal():
            return min(int(header), MAX_RETRY_AFTER)
        seconds = parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return max(0, min(seconds, MAX_RETRY_AFTER))
