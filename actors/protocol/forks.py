"""Keeps sockets and locks from forked children, which would hold them after this process has died."""

import os
from typing import Protocol
from weakref import WeakSet


class _Descriptor(Protocol):
    def fileno(self) -> int: ...


_kept: WeakSet[_Descriptor] = WeakSet()


def keep_from_children(descriptor: _Descriptor) -> None:
    _kept.add(descriptor)


def _release_in_child() -> None:
    # The descriptors stay taken. If they were closed, their owners could later close a file of the child's.
    # A closed file says that it is closed, and a closed socket gives -1.
    numbers = [each.fileno() for each in _kept if not getattr(each, "closed", False)]
    for number in [each for each in numbers if each >= 0]:
        os.dup2(nothing := os.open(os.devnull, os.O_RDWR), number, inheritable=False)
        os.close(nothing)
    _kept.clear()


os.register_at_fork(after_in_child=_release_in_child)
