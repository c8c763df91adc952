"""The one list of checks, from the most basic to the most involved."""

from ..results import Check
from . import (
    conditions,
    contents,
    faults,
    history,
    ledger,
    location,
    model,
    names,
    races,
    receipts,
    replies,
    rival_writes,
    uploads,
    validators,
)
from .connections import cuts, durability, opening, outages, overtaking, resources

_MODULES = (
    *(conditions, validators, replies, contents, names, location, ledger, races, uploads, overtaking, resources),
    *(model, durability, rival_writes, receipts, faults, cuts, opening, outages, history),
)
CHECKS: tuple[Check, ...] = tuple(
    each for module in _MODULES for each in vars(module).values() if isinstance(each, Check)
)
