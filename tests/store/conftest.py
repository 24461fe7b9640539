"""An open job, in the store that a module's own `location` names."""

import pytest

from crawler.store.catalog import open_catalog


@pytest.fixture
async def catalog(location):
    async with open_catalog(location) as catalog:
        yield catalog


@pytest.fixture
async def store(catalog):
    store = await catalog.open("job", {"spider": "s"})
    await store.join("me")
    yield store
    await store.close()
