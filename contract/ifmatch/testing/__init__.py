"""A store in memory for unit tests: any backend's guarantees, and faults that take one line each."""

from ._driver import MemoryDriver
from ._faults import Fault, Faults, UnfiredFault
from ._stores import AsyncMemoryStore, MemoryStore

__all__ = ["AsyncMemoryStore", "Fault", "Faults", "MemoryDriver", "MemoryStore", "UnfiredFault"]
