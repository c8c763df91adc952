"""What a run may do, and what it may hand to a child."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from .values import Class, Model, Name, Stated, stricter

# Also as a URL may spell it.
_CLIMBS = re.compile(r"(?i)(?:\A|[/\\]|%2f|%5c)(?:\.|%2e){2}(?:\Z|[/\\]|%2f|%5c)")


def _pattern(text: str) -> str:
    if "*" in text[:-1]:
        raise ValueError("* may stand only at the end")
    return text


Pattern = Annotated[Name, AfterValidator(_pattern)]


def matches(pattern: str, name: str) -> bool:
    """Whether a name is the pattern, or begins as one that ends in `*` does. `logs/*` does not reach `logs/../x`."""
    pattern, name = unicodedata.normalize("NFC", pattern), unicodedata.normalize("NFC", name)
    if not pattern.endswith("*"):
        return pattern == name
    return name.startswith(pattern[:-1]) and (pattern == "*" or not _CLIMBS.search(name))


class Capability(Stated):
    """Leave to call one method on one target, or on those that begin alike."""

    method: Name
    target: Pattern
    max_affected_objects: int = Field(default=1, ge=1)
    """The most for one call."""
    budget: int | None = Field(default=None, ge=1)
    """The most for all of an actor's calls in one count window. Otherwise, the most for one call."""
    server: Name | None = None
    """This and `environment` default to the policy's."""
    environment: Name | None = None
    reversibility_class: Class | None = None
    """If the policy comes to class the method more strictly than this, the capability no longer holds."""

    @property
    def window_limit(self) -> int:
        return self.budget or self.max_affected_objects

    def holds(self, server: str, environment: str, method_class: Class) -> bool:
        return (
            self.server in (None, server)
            and self.environment in (None, environment)
            and not stricter(method_class, self.reversibility_class or "irreversible")
        )


class Grant(Model):
    """The capabilities handed to one child run."""

    run: str
    capabilities: tuple[Capability, ...]
    expires_at: datetime


Covers = Callable[[str, str], bool]


def closest(
    capabilities: Iterable[Capability], target: str, covers: Covers, spelled: Callable[[str], str] = str
) -> Capability | None:
    """The one that governs a target: the most specific, so that overlapping capabilities do not add up."""
    found = [each for each in capabilities if covers(each.target, target)]
    return min(
        found,
        key=lambda each: (each.target.endswith("*"), -len(spelled(each.target)), each.max_affected_objects),
        default=None,
    )
