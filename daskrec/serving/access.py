"""Access control. Lists reveal what customers bought, so by default only this machine is answered."""

import hmac
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

from daskrec.errors import SettingError
from daskrec.serving.parsing import header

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
def _host_name(host: bytes) -> str:
    try:
        return urlsplit("//" + host.decode("latin-1")).hostname or ""
    except ValueError:
        return ""


class Access:
    """Checks the Host header of a request, and its token or address.

    token: what a request must send. Without one, it must come from this machine.
    hosts: names that the Host header may have beside those of loopback. With a token, None allows any.
    """

    def __init__(self, token: str | None = None, hosts: Iterable[str] | None = None) -> None:
        token = token and token.strip()  # as a header's value is
        if token is not None and not (len(token) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()):
            raise SettingError(
                f"The token must have at least {SHORTEST_TOKEN} printable ASCII characters. Make one with: "
                f"{MAKE_A_TOKEN}"
            )
        self._digest = None if token is None else sha256(token.encode()).digest()
        self._any_host = hosts is None and token is not None
        self._hosts = {_host_name(host.encode()) for host in hosts or ()} - {""}

    @property
    def has_token(self) -> bool:
        return self._digest is not None

    def check_host(self, scope: Scope) -> None:
        """A web page can reach loopback through a name of its own (DNS rebinding), and that name is in this header."""
        if self._any_host:
            return
        name = _host_name(header(scope, b"host"))
        if not is_loopback(name) and name not in self._hosts:
            raise HTTPException(421, "The Host header does not name this machine. Allow it with hosts= (--allow-host).")

    def admits(self, scope: Scope) -> bool:
        if self._digest is None:
            client = scope.get("client")
            return client is None or is_loopback(client[0])  # a Unix socket has no address
        scheme, _, given = header(scope, b"authorization").partition(b" ")
        # Digests have one length, so the time tells nothing of the token's length either.
        matches = hmac.compare_digest(sha256(given.strip()).digest(), self._digest)
        return matches and scheme.lower() == b"bearer"

    def check(self, scope: Scope) -> None:
        self.check_host(scope)
        if self.admits(scope):
            return
        if self.has_token:
            raise HTTPException(401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})
        raise HTTPException(403, "Without a token, only this machine may ask. Give create_app a token.")


class OpenAccess(Access):
    """For an application that is mounted behind its owner's own checks."""

    def check_host(self, scope: Scope) -> None:
        return

    def admits(self, scope: Scope) -> bool:
        return True
