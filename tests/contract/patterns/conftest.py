import pytest
from support.replay import replayed_at_every_step


@pytest.fixture
def run(inline):
    async def run(root, message="go", **options):
        async with inline(root) as rt:
            return await rt.run(message, **options)

    return run


@pytest.fixture
def replayed(tmp_path):
    """Like `run`, and also checks that a crash after any write leads to the same result."""

    async def replayed(root, message="go"):
        result, recoveries = await replayed_at_every_step(root, message, tmp_path)
        assert recoveries > 3
        return result

    return replayed
