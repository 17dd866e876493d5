import pytest

from elenco.testing import check_replay


@pytest.fixture
def run(inline):
    async def run(root, message="go", **options):
        async with inline(root) as rt:
            return await rt.run(message, **options)

    return run


@pytest.fixture
def replayed():
    """Like `run`, and also checks that a crash after any write leads to the same result."""

    async def replayed(root, message="go"):
        result, recoveries = await check_replay(root, message)
        assert recoveries > 3
        return result

    return replayed
