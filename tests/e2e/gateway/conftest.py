from functools import partial

import pytest
from support import gateways


@pytest.fixture
def served(store):
    """`async with served(root) as http` is a caller of a gateway on the test's store."""
    return partial(gateways.in_process, store=store)
