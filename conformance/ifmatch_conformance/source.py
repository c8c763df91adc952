"""Where a target's drivers come from, so that more can be opened: in this process, behind a relay, or in another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from ifmatch import Driver
from ifmatch.toolkit import urls


@dataclass(frozen=True)
class Source:
    url: str = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    """As it was when the target was opened, since SDKs take their endpoints from it."""

    @property
    def address(self) -> tuple[str, int] | None:
        return address_in(self.url)

    def open(self, address: tuple[str, int] | None = None) -> Driver:
        """A new driver, for the caller to close. `address` stands in for the URL's host and port."""
        return urls.connect(self.url if address is None else self.at(address).url, **self.options)

    def at(self, address: tuple[str, int]) -> Source:
        return replace(self, url=_moved(self.url, *address))

    @property
    def has_login(self) -> bool:
        return "@" in urlsplit(self.url).netloc

    def with_login(self, user: str, password: str) -> Source:
        old = urlsplit(self.url).netloc
        return replace(self, url=self.url.replace(f"//{old}", f"//{user}:{password}@{old.rpartition('@')[2]}", 1))

    def beside(self, ending: str) -> Source | None:
        """With a longer path, which names another store. None if the URL has no path."""
        parts = urlsplit(self.url)
        place = f"//{parts.netloc}{parts.path.rstrip('/')}"
        return replace(self, url=self.url.replace(place, place + ending, 1)) if parts.path.strip("/") else None

    def shows_password(self, text: str) -> bool:
        """As a URL or a connection string spells it. By itself a password can be any word, even a database's name."""
        password = urlsplit(self.url).password
        spellings = (password, unquote(password)) if password else ()
        return any(form % each in text for each in spellings for form in (":%s@", "password=%s"))


def address_in(url: str) -> tuple[str, int] | None:
    """The host and port, if the URL has both."""
    try:
        parts = urlsplit(url)
        return (parts.hostname, parts.port) if parts.hostname and parts.port else None
    except ValueError:
        return None


def _moved(url: str, host: str, port: int) -> str:
    old = urlsplit(url).netloc
    user, at, _ = old.rpartition("@")
    return url.replace(f"//{old}", f"//{user}{at}{f'[{host}]' if ':' in host else host}:{port}", 1)
