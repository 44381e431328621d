"""URLs as they may be shown and saved: without passwords, tokens or signatures."""

import re

# A user name alone is a token on the web, but part of the address in abfs://container@account.
_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://))[^\s/?]*@|(?<=://)[^\s/:@]*:(?!:|\d+/)[^\s?]*@")
# Outside the web, a question mark with no key=value after it is part of a glob or a name.
_QUERY = re.compile(r"""(https?://[^\s?#]*|\w://[^\s?]*(?=\?[^\s/?]*=))[?#](?:(?!::|['"]?[,)]?(?:\s|$)).)*""")


def without_secrets(text: str) -> str:
    """A URL, a chain of URLs or a message that quotes some, without their logins and query strings."""
    if "://" not in text:
        return text
    links = text.split("::")
    return "::".join(_QUERY.sub(r"\1", _LOGIN.sub("", link)) for link in links)
