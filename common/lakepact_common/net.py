"""Helpers for host names and addresses."""

import ipaddress
from urllib.parse import SplitResult


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_https_or_loopback(url: SplitResult) -> bool:
    return url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))
