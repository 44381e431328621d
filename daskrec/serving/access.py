"""Who may ask. Lists reveal what customers bought, so the default is this machine alone."""

import hmac
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from daskrec.errors import SettingError

SHORTEST_TOKEN = 16
MAKE_A_TOKEN = 'python -c "import secrets; print(secrets.token_urlsafe())"'


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(64)
def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


class Access:
    """token: what a request must bear. Without one, it must come from this machine.
    hosts: names that the Host header may have beside those of loopback. With a token, None allows any.
    """

    def __init__(self, token: str | None = None, hosts: Iterable[str] | None = None) -> None:
        if token is not None and not (len(token) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()):
            raise SettingError(
                f"The token must have at least {SHORTEST_TOKEN} printable ASCII characters. Make one with: "
                f"{MAKE_A_TOKEN}"
            )
        self._digest = None if token is None else sha256(token.encode()).digest()
        self._any_host = hosts is None and token is not None
        self._hosts = {_host_name(host) for host in hosts or ()} - {""}

    @property
    def has_token(self) -> bool:
        return self._digest is not None

    def check_host(self, request: Request) -> None:
        """A web page can reach loopback through a name of its own (DNS rebinding), and that name is in this header."""
        if self._any_host:
            return
        name = _host_name(request.headers.get("host", ""))
        if not is_loopback(name) and name not in self._hosts:
            raise HTTPException(421, "The Host header does not name this machine. Allow it with hosts= (--allow-host).")

    def admits(self, request: Request) -> bool:
        if self._digest is None:
            return request.client is None or is_loopback(request.client.host)  # a Unix socket has no address
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time tells nothing of the token's length either.
        matches = hmac.compare_digest(sha256(given.strip().encode()).digest(), self._digest)
        return matches and scheme.lower() == "bearer"

    def check(self, request: Request) -> None:
        self.check_host(request)
        if self.admits(request):
            return
        if self.has_token:
            raise HTTPException(401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})
        raise HTTPException(403, "Without a token, only this machine may ask. Give create_app a token.")


class OpenAccess(Access):
    """For an application that is mounted behind its owner's own checks."""

    def check_host(self, request: Request) -> None:
        return

    def admits(self, request: Request) -> bool:
        return True
