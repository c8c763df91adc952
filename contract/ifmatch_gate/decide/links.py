"""Where a path on the gate's own machine leads, so that no symbolic link takes a call out of its capability."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..policy.capabilities import matches

_LONGEST_PATH = 4096


def resolved(path: str, *, follow: bool = True) -> str:
    """Without `follow`, the last name in the path is left as it is."""
    if not follow:
        folder, name = os.path.split(path)
        return os.path.join(resolved(folder), name)
    short = path if len(path) <= _LONGEST_PATH else os.path.normpath(path)
    try:
        return os.path.realpath(short) if len(short) <= _LONGEST_PATH else path
    except ValueError:  # no file has such a name
        return path


def resolved_pattern(pattern: str) -> str:
    """The links in a capability's own path are its owner's choice, as when a project is reached through one."""
    return resolved(pattern, follow=not pattern.endswith("*")) if os.path.isabs(pattern) else pattern


def covers_file(pattern: str, path: str) -> bool:
    """As `matches`, for the file that a path leads to."""
    # Some tools take out `..` before they follow a link, and some after.
    if not os.path.isabs(path) or os.pardir in path.replace("\\", "/").split("/"):
        return matches(pattern, path)
    return matches(resolved_pattern(pattern), resolved(path))


def stays_within(pattern: str, path: str, folders: Iterable[str], *, follow: bool = True) -> bool:
    """Whether a path that a pattern matches as text leads to a file that it matches, from each of the folders."""
    pairs = ((os.path.join(each, pattern), os.path.join(each, path)) for each in map(os.path.abspath, folders))
    # A trailing separator makes the folder itself one of the files within it.
    return all(
        matches(resolved_pattern(allowed), os.path.join(resolved(given, follow=follow), "")) for allowed, given in pairs
    )


def covers_name(pattern: str, name: str, folders: Iterable[str]) -> bool:
    """For a target that may be a path here, or only look like one. So a link can take leave away, and gives none."""
    is_folder = pattern.endswith("*") and os.sep in os.path.normcase(pattern)
    return matches(pattern, name) and (not is_folder or stays_within(pattern, name, folders))
