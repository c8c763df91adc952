"""What a driver calls committed must outlast a crash of the server."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice

from ...results import DriverFailed, Unsupported
from ...scene import Scene, check, writes
from ...scene.connection import has_address, large_size

# The server also syncs by itself, five times a second.
_TRIES = 4


@check(
    "durable",
    risk="A crash of the server can undo a write that was reported as applied, or a seal.",
    needs=has_address,
    alone=True,
    look_at="`write` and `lookup`: answer only once the commit is on disk, and use no table that a crash empties",
)
def a_commit_is_on_disk(scene: Scene) -> None:
    """Each kind of write, and a seal, must be on the server's disk when the driver answers."""
    server = scene.stage.postgres()
    (first := writes.fresh(scene, "create")).commit(scene)
    for key in ([first.attempt.resource], [first.receipt.actor, first.receipt.operation_id]):
        if table := server.unlogged_table(key):
            raise scene.failure(f"A create went into the unlogged table {table}, which a crash empties.", DriverFailed)
    if not server.syncs_by_default():
        raise Unsupported("The server is set not to wait for its disk, so a crash can undo any client's commit.")

    def expect_synced(what: str, write: Callable[[], object]) -> None:
        if not server.syncs(write):
            raise scene.failure(f"The driver answered {what} before anything of it was on disk.", DriverFailed)

    for kind in writes.kinds_of(scene):
        for write in islice(writes.many(scene, kind), _TRIES):
            expect_synced(writes.a(kind), partial(write.commit, scene))
    if size := large_size(scene):
        expect_synced("a large update", partial(next(writes.many(scene, "update", size=size)).commit, scene))
    scene.note("Each kind of write was on disk when the driver answered.")
    seal = partial(writes.lookup, scene, driver=scene.driver, seal=True)
    if scene.guarantees.receipts == "ledger" and seal(writes.fresh(scene, "create").attempt):
        for write in islice(writes.many(scene, "create"), _TRIES):
            expect_synced("a seal", partial(seal, write.attempt))
        scene.note("So was a seal.")
