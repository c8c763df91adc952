"""docs/api.md has every public name of `ifmatch`, with its real signature, and no name that is gone."""

import dataclasses
import inspect
import pkgutil
import re
import typing

import pytest

import ifmatch
import ifmatch.testing
from ifmatch.driver import Reason

from .pages import ROOT, blocks

PAGE = "docs/api.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")
SECTIONS = re.split(r"(?m)^## ", TEXT)[1:]
SIGNATURES = {line.partition("(")[0]: line for block in blocks(PAGE, "text") for line in block.code.splitlines()}
PUBLIC = {name: getattr(ifmatch, name) for name in [*ifmatch.__all__, "open"]}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
CHANGES = {name for name, value in CLASSES.items() if issubclass(value, ifmatch.Change | ifmatch.NoChange)}
FOR_CONNECTORS = {"Driver", "Guarantees"}


def words_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```text.*?```|`[^`\n]+`", text))))


def members(cls):
    names = {name for base in cls.__mro__ if base.__module__.startswith("ifmatch") for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    """As the page writes them: without `self` and annotations, and with `...` for a default that a factory makes."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([each for each in bare if each.name != "self"]))
    return text.replace("'", '"').replace("<factory>", "...")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_is_the_real_one(name):
    real = pkgutil.resolve_name(f"ifmatch.{name}")
    result = "" if inspect.isclass(real) else f" -> {inspect.signature(real).return_annotation}"
    assert SIGNATURES[name] == name + parameters(real) + result


def test_every_public_name_is_there():
    assert not {*PUBLIC, *ifmatch.testing.__all__} - words_in_code(TEXT)


def test_everything_that_an_application_calls_has_a_signature():
    functions = {name for name, value in PUBLIC.items() if inspect.isfunction(value)}
    methods = {
        f"{cls.__name__}.{name}"
        for cls in (ifmatch.Store, ifmatch.Lease, ifmatch.Put, ifmatch.Snapshot, ifmatch.Operation)
        for name in members(cls)
        if inspect.isroutine(getattr(cls, name, None))
    }
    assert not (functions | methods | CHANGES | {"Store", "AsyncStore"}) - SIGNATURES.keys()


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - CHANGES - FOR_CONNECTORS))
def test_every_member_is_described_beside_its_class(name):
    described = words_in_code("".join(section for section in SECTIONS if name in words_in_code(section)))
    assert not members(CLASSES[name]) - described


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_the_tables_name_only_real_fields_and_arguments(section):
    named = words_in_code(section)
    fields = {member for name in named & CLASSES.keys() for member in members(CLASSES[name])}
    arguments = words_in_code("".join(re.findall(r"(?s)```text.*?```", section)))
    real = {"Field": fields, "Argument": arguments, "Option": arguments, "Error": set(CLASSES), "Class": set(CLASSES)}
    for heading, rows in re.findall(r"(?m)^\| (\w+) \|.*\n((?:\|.*\n)+)", section):
        listed = words_in_code(" ".join(row.split("|")[1] for row in rows.splitlines()))
        if heading == "Reason":
            assert listed == set(typing.get_args(Reason))
        elif heading in real:
            assert not listed - real[heading]


@pytest.mark.parametrize("plain", ["Store", "Lease"])
def test_async_calls_take_the_same_arguments(plain):
    sync, twin = CLASSES[plain], CLASSES[f"Async{plain}"]
    for name in members(twin) & members(sync):
        if inspect.isroutine(call := getattr(sync, name)):
            assert parameters(getattr(twin, name)) == parameters(call)
