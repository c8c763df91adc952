"""Names: each is a resource of its own, and a listing gives exactly those that it was asked for."""

from __future__ import annotations

import inspect
import itertools
from collections import Counter

from ifmatch import Driver, ReadFailed
from ifmatch.driver import Committed
from ifmatch.limits import MAX_NAME

from ..results import DriverFailed, Unsupported
from ..scene import Scene, check, state, writes
from ..scene.connection import Connection, has_address
from ..scene.crowd import crowd
from ..scene.writes import a
from .connections.cuts import sweep
from .connections.resources import pause_listings

# Pairs that careless code takes for one name, and signs that mean something in SQL, a URL, a path or a pattern.
_ENDINGS = (
    *("-a", "-A", "-a ", "-a.b", "-a-b", "-a_b", "-a%b", "-a b", "-a+b", "-a%20b", "-d%2Fb", "-B"),
    *("-a'b", '-a"b', "-a?b", "-a#b", "-a*b", "-a[b]", "-a;--", "-%s{0}", "-é", "-e\u0301", "-e", "-\U0001f600", "-~"),
    *("-1", "-01", "-10", "-9"),
)
# One last part in two folders, and what a flattened path becomes.
_NESTED = ("-d/b", "-f/b", "-d_b")
# Some servers, SeaweedFS among them, take it for a slash.
_BACKSLASH = "-c\\b"
_LONG = (120, 300, MAX_NAME - 100)


def _create_awkward(scene: Scene, endings: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """A stem, and the text of each name that the backend takes. None of them held anything before its create."""
    stem, created, target = scene.new_name(), {}, scene.target
    endings += _NESTED if target.nests_names else ()
    endings += (_BACKSLASH,) if scene.stage.thorough or not target.speaks_http else ()
    for number, ending in enumerate(endings):
        name, text, shown = stem + ending, f"text {number}", f"a name that ends in {ending[-12:]!r}"
        try:
            scene.driver.locate(name)
        except ValueError:
            continue
        scene.timeline.clear()
        try:
            found = scene.look(name)
        except ReadFailed as error:
            # A server's own refusal is its right. Any other name that cannot be held is for `locate` to refuse.
            if error.provider.status or error.reason in ("throttled", "busy"):
                continue
            scene.look(stem)
            raise scene.failure(f"`locate` took {shown}, and its read ended in: {error}") from None
        if found is not None:
            raise scene.failure(f"A read of {shown}, which was never written, gave {state(found.text)}.")
        scene.name = scene.stage.adopt(name)
        reply = scene.attempt(None, text)
        if isinstance(reply, Committed) or not reply.provider.status:
            scene.expect_committed(reply, f"A create of {shown}")
            created[name] = text
        elif scene.look(name) is None:
            scene.stage.disown(name)
    scene.rest()
    return stem, created


def _expect_own_head(scene: Scene, name: str) -> None:
    """`head` has a query of its own, which can find another name's resource where `read` does not."""
    scene.name = name

    def agrees() -> bool:
        try:
            head = scene.head()
        except ReadFailed as error:
            scene.look()
            raise scene.failure(f"A name that ends in {name[-12:]!r} can be read, and its head not: {error}") from None
        if scene.target.speaks_http:  # both go to one URL
            return True
        read = scene.see().record
        return (head.token, head.instance) == (read.token, read.instance)

    # A controller may write between the two, but not every time.
    if not any(agrees() for _ in range(3)):
        raise scene.failure(f"The head of a name that ends in {name[-12:]!r} gives another version than its read.")


@check(
    "awkward-names",
    risk="Two names can share one resource, so that a write to one replaces the other.",
    look_at="how names are stored, quoted and compared; `locate` raises `ValueError` for one that cannot be held",
)
def each_name_is_its_own_resource(scene: Scene) -> None:
    """Names that differ only in case, accents, spaces, signs or their far end must each be a resource of its own."""
    longest = MAX_NAME - len(scene.new_name()) - 4
    lengths = _LONG if scene.target.speaks_http else (*_LONG, longest)
    longs = tuple(f"-{'x' * length}{last}" for length in lengths for last in "12")
    _, created = _create_awkward(scene, _ENDINGS + longs)
    if len({scene.driver.locate(name) for name in created}) < len(created):
        raise scene.failure("`locate` gives two names one location, so a version of one passes for the other's.")
    for name, text in created.items():
        scene.timeline.clear()
        scene.expect_stored(text, name)
        _expect_own_head(scene, name)
    scene.measured["names"] = len(created)
    scene.note(f"The backend took {len(created)} awkward names, and kept them apart.")
    if scene.stage.refuses_true_updates:
        return
    # Each write must touch its own name alone, so the others are read again after all of them.
    held: dict[str, str | None] = dict(created)
    kinds: list[writes.WriteKind] = ["update", "delete"]
    for kind, start in (
        zip(kinds, (0, 1), strict=True) if scene.target.speaks_http else itertools.product(kinds, (0, 1))
    ):
        scene.timeline.clear()
        for name in list(created)[start::2]:
            write = writes.plan(scene, kind, scene.see(name), f"new {created[name]}")
            scene.expect_committed(write.send(scene), f"{a(kind).capitalize()} of a name that ends in {name[-12:]!r}")
            held[name] = write.after.text
        for name in list(created)[1 - start :: 2]:
            scene.expect_stored(held[name], name)
        scene.rest()


def _create_below(scene: Scene, parent: str) -> str | None:
    """A name below a resource's, or None where one name cannot be both a resource and a folder."""
    child = f"{parent}/x"
    try:
        scene.driver.locate(child)
        scene.look(child)
    except (ValueError, ReadFailed):
        return None
    scene.name = scene.stage.adopt(child)
    if isinstance(scene.attempt(None, writes.FIRST), Committed):
        scene.rest()
        return child
    if scene.look(child) is None:
        scene.stage.disown(child)
    return None


def _expect_no_folders(scene: Scene) -> None:
    """A backend may decline a write to a name that has others below it, but may not let it reach them."""
    for kind, to_parent in itertools.product(writes.kinds_of(scene), (True, False)):
        if kind == "create":
            continue
        scene.timeline.clear()
        parent = scene.create(writes.FIRST).name
        if (child := _create_below(scene, parent)) is None:
            return
        scene.name, other = (parent, child) if to_parent else (child, parent)
        reply = writes.plan(scene, kind, scene.see()).send(scene)
        if kind == "delete" and isinstance(reply, Committed):
            with scene.step("writer", "purge"):
                scene.driver.purge(scene.name)
        if writes.Holding.of(scene.look(other)) != writes.Holding(writes.FIRST):
            where = "below" if to_parent else "above"
            raise scene.failure(f"{a(kind).capitalize()} changed the resource whose name is {where} its own.")
    scene.note("A write to a name left those above and below it as they were.")


@check(
    "neighbours",
    risk="A write or a clean-up of one resource can change or remove another.",
    look_at="`write` and `purge`: every statement names its resource exactly",
)
def a_write_touches_one_resource(scene: Scene) -> None:
    """No kind of write, and no purge, may change a resource with the same content or a name that begins alike."""
    for kind in writes.kinds_of(scene):
        scene.timeline.clear()
        write = writes.fresh(scene, kind)
        name, neighbours = scene.name, []
        for ending in ("x", "-x"):
            scene.name = scene.stage.adopt(name + ending)
            writes.plan(scene, "create", None, writes.FIRST).commit(scene)
            neighbours.append(writes.Holding.of(scene.look()))
        if kind == "create" or not scene.stage.refuses_true_updates:
            write.commit(scene)
        if kind == "delete":
            with scene.step("writer", "purge"):
                scene.driver.purge(name)
        if [writes.Holding.of(scene.look(name + ending)) for ending in ("x", "-x")] != neighbours:
            raise scene.failure(
                f"{a(kind).capitalize()}{' and a purge' if kind == 'delete' else ''} changed another resource."
            )
    scene.note("Each kind of write left the resources beside it as they were.")
    # Some HTTP servers, SeaweedFS among them, keep names in real folders.
    if scene.target.nests_names and not scene.target.speaks_http:
        _expect_no_folders(scene)


def _expect_listed(scene: Scene, found: list[str], wanted: list[str], what: str, stem: str) -> None:
    extra, missing = Counter(found) - Counter(wanted), Counter(wanted) - Counter(found)
    for names, verb in ((missing, "lacks"), (extra, "repeats or should not have")):
        if names:
            example = next(iter(names)).replace(stem, "...")[:60]
            raise scene.failure(f"{what} {verb} {names.total()} of its names, such as {example!r}.")


@check(
    "listing-prefix",
    risk="A listing can give names that were not asked for, or leave some out.",
    rests_on=("listing", "awkward-names"),
    look_at="`keys`: a prefix is plain text, not a pattern or a folder",
)
def a_prefix_is_taken_literally(scene: Scene) -> None:
    """A listing must give exactly the names that begin with its prefix, as they were written, each once."""
    scene.listed(scene.new_name())
    stem, created = _create_awkward(scene, _ENDINGS)
    prefixes = {name[:end] for name in created for end in (len(stem) + 2, len(stem) + 3, None)} | {stem + "-"}
    for prefix in sorted(prefixes):
        scene.timeline.clear()
        what = f"The listing of {prefix.replace(stem, '...')!r}"
        try:
            found = scene.listed(prefix)
        except ReadFailed as error:
            if error.provider.status:
                raise
            scene.listed(stem + "-")
            raise scene.failure(f"{what} ended in: {error}") from None
        _expect_listed(scene, found, [name for name in created if name.startswith(prefix)], what, stem)
    with scene.step("reader", "list everything, for one name"):
        if scene.ask("keys", lambda: next(iter(scene.driver.keys("")), None)) is None:
            raise scene.failure("The listing with no prefix is empty.")
    scene.note(f"{len(prefixes)} prefixes each gave exactly their names.")


def _resumes(scene: Scene) -> bool:
    return "after" in inspect.signature(scene.target.driver.keys).parameters


@check(
    "listing-after",
    risk="A listing that is resumed can skip names or give them twice.",
    rests_on=("listing", "listing-prefix"),
    look_at="`keys`: `after` is compared in the very order of the listing, and need not exist",
)
def a_listing_resumes(scene: Scene) -> None:
    """After any name, also a deleted one, a listing must go on with exactly the names that followed it."""
    scene.listed(scene.new_name())
    if not _resumes(scene):
        raise Unsupported("`keys` takes no `after`, so Store lists from the start, and only while that name exists.")
    stem, _ = _create_awkward(scene, _ENDINGS)
    order = scene.listed(prefix := stem + "-")

    def expect_rest(after: str, rest: list[str]) -> None:
        scene.timeline.clear()
        shown = "a name outside its prefix" if after == stem else repr(after.replace(stem, "..."))
        what = f"The listing after {shown}"
        _expect_listed(scene, found := scene.listed(prefix, after), rest, what, stem)
        if found != rest:
            raise scene.failure(f"{what} has another order than the whole one.")

    for place, name in enumerate(order, 1):
        expect_rest(name, order[place:])
    # The order is the driver's own, so only a wider listing tells where a name outside the prefix lies.
    scene.name = stem
    scene.rival_writes("outside")
    wider = [name for name in scene.listed(stem) if name == stem or name.startswith(prefix)]
    _expect_listed(scene, wider, [stem, *order], "The listing of a shorter prefix", stem)
    scene.rival_removes()
    expect_rest(stem, wider[wider.index(stem) + 1 :])
    scene.name = scene.stage.adopt(stem + "x")
    scene.rival_writes("outside")
    wider = [name for name in scene.listed(stem) if name == scene.name or name.startswith(prefix)]
    _expect_listed(scene, wider, [scene.name, *order], "The listing of a shorter prefix", stem)
    expect_rest(scene.name, wider[wider.index(scene.name) + 1 :])
    scene.name = order[middle := len(order) // 2]
    scene.rival_removes()
    expect_rest(scene.name, order[middle + 1 :])
    scene.note(f"The listing resumed rightly after each of {len(order)} names, and after a deleted one.")


def _break_between_pages(scene: Scene, prefix: str, count: int) -> None:
    def expect_whole(driver: Driver) -> None:
        found = list(itertools.islice(driver.keys(prefix), 2 * count))
        if len(found) != count or len(set(found)) != count:
            said = f"`keys` met {connection.mishap}, raised nothing, and gave {len(found)} names for {count}."
            raise scene.failure(said, DriverFailed)

    try:
        connection = Connection(scene)
    except Unsupported:
        return
    sweep(scene, connection, "keys", lambda: expect_whole, long=True)


def _list_in_step(scene: Scene, stem: str, names: list[str]) -> None:
    """Two listings take turns, one a little ahead, so that each fetches every page just after the other has moved."""

    def both() -> tuple[list[str], list[str]]:
        ahead, behind = (itertools.islice(scene.driver.keys(stem + "-"), 2 * len(names)) for _ in range(2))
        start = list(itertools.islice(ahead, 3))
        pairs = list(itertools.zip_longest(ahead, behind))
        return start + [name for name, _ in pairs if name], [name for _, name in pairs if name]

    with scene.step("reader", "list twice, a name of each in turn"):
        listings = scene.ask("keys", both)
    for found in listings:
        _expect_listed(scene, found, names, "A listing that took turns with another", stem)


@check(
    "listing-pages",
    risk="A long listing can end early, or skip or repeat names between its pages.",
    contended=True,
    rests_on=("listing",),
    look_at="`keys`: each page begins after the last name of the one before, and holds nothing while it is yielded",
)
def a_long_listing_is_whole(scene: Scene) -> None:
    """A listing of many names must give each once, amid deletes and other listings too, or raise if it is cut."""
    scene.listed(scene.new_name())
    names = [attempt.resource for attempt in crowd(scene)]
    stem = names[0].rpartition("-")[0]
    # A name on each side of the prefix, which no page may reach.
    for outside in (stem, stem + "x"):
        scene.name = scene.stage.adopt(outside)
        scene.rival_writes("outside")
    _expect_listed(scene, order := scene.listed(stem + "-"), names, f"A listing of {len(names)}", stem)
    if _resumes(scene):
        _expect_listed(scene, scene.listed(stem + "-", order[1]), order[2:], "A long listing that was resumed", stem)
    if has_address(scene.target):
        _break_between_pages(scene, stem + "-", len(names))
        for given_so_far in (1, len(names) // 2 + 1, len(names)):
            pause_listings(scene, stem + "-", given_so_far)
    listing = iter(scene.driver.keys(stem + "-"))
    given = scene.ask("keys", lambda: list(itertools.islice(listing, 3)))
    for scene.name in given:
        # With the driver that lists, as a caller's loop would.
        scene.expect_in_time(scene.look, "A read in the middle of a listing")
        scene.rival_removes()
    beside = scene.expect_in_time(lambda: scene.listed(stem + "x"), "A listing in the middle of another")
    _expect_listed(scene, beside, [stem + "x"], "A listing in the middle of another", stem)
    given += scene.ask("keys", lambda: list(itertools.islice(listing, 2 * len(names))))
    _expect_listed(scene, given, names, "A listing that paused for three deletes and another listing", stem)
    _list_in_step(scene, stem, [name for name in names if name not in given[:3]])
    scene.measured["names"] = len(names)
    scene.note(f"A listing of {len(names)} names was whole.")
