"""What a resource has besides its body."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn


class _Nothing(dict[str, Any]):
    """Stays empty, as attributes with no metadata are shared between snapshots."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("attributes cannot be changed in place; write a SetMetadata, or a Put with `attributes`")

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[()]]:
        return dict, ()  # a copy is its owner's to change

    __setitem__ = __ior__ = setdefault = update = _refuse


@dataclass(frozen=True, slots=True)
class Attributes:
    """What a write carries over. Every value is JSON, so that a saved copy can be put back."""

    content_type: str | None = None
    encoding: str | None = None
    """The stored Content-Encoding. `Store` decodes what it reads and encodes what it writes."""
    metadata: Mapping[str, str] = field(default_factory=_Nothing)
    """User metadata, without the trail."""
    extra: Mapping[str, Any] = field(default_factory=_Nothing)
    """The connector's own: other content headers, tags, storage class, encryption key, retention, ACL."""

    def to_json(self) -> dict[str, Any]:
        """The keyword arguments that build an equal `Attributes`."""
        return {
            "content_type": self.content_type,
            "encoding": self.encoding,
            "metadata": dict(self.metadata),
            "extra": dict(self.extra),
        }


NO_ATTRIBUTES = Attributes()
