"""Seeing to it that no file of the hub keeps a trace of the sessions that were removed.

The store and the index overwrite what they delete. What is left after a removal is in the append
log, in their WALs and in the index's segments, all of which are rewritten soon in any case.
"""

import asyncio
import logging

import apsw

from acphub.history.indexing import Indexing
from acphub.hub.api import errors
from acphub.protocol.history import MAX_WAIT_SECONDS
from acphub.store.search import index
from acphub.store.store import Store

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2
_STOP_SECONDS = 10


async def erase(store: Store, indexing: Indexing) -> None:
    """Return once no trace is left. Raises `RpcError`."""
    behind = await indexing.catch_up(MAX_WAIT_SECONDS, "erasure")
    if behind and behind.problem:
        raise errors.failed(f"Deleted words are still in the search index. {behind.problem}")
    while not await store.upkeep.tidy_now():  # Such as while a backup reads.
        await asyncio.sleep(_RETRY_SECONDS)


async def finish_before_stop(store: Store, indexing: Indexing) -> None:
    """Give the index a while to purge itself. Closing the store clears the store's own files."""
    if _holds_removed(store):
        await indexing.catch_up(_STOP_SECONDS, "erasure")


def drop_unpurged_index(store: Store) -> None:
    """For when its worker has ended."""
    if _holds_removed(store):
        logger.warning("Deleted the search index, which still had words of deleted sessions.")
        index.delete(store.path)


def _holds_removed(store: Store) -> bool:
    try:
        return index.holds_removed(store.path)
    except apsw.Error:
        return index.index_path(store.path).exists()
