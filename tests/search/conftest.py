import pytest

from acphub.store.store import open_store
from tests.search.library import Library


@pytest.fixture
async def library(tmp_path):
    async with open_store(tmp_path / "acphub.db") as store:
        library = Library(store)
        yield library
        library.indexer.close()
