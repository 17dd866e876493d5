import pytest
from callers import calling_program


@pytest.fixture
async def caller():
    async with calling_program() as caller:
        yield caller
