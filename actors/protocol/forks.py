"""Keeps sockets from forked children, which would hold them open after this process has died."""

import os
import socket
from weakref import WeakSet

_sockets: WeakSet[socket.socket] = WeakSet()


def keep_from_children(sock: socket.socket) -> None:
    _sockets.add(sock)


def _release_in_child() -> None:
    # The descriptors stay taken. If they were closed, their owners could later close a file of the child's.
    if descriptors := [sock.fileno() for sock in _sockets if sock.fileno() >= 0]:
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in descriptors:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)
    _sockets.clear()


os.register_at_fork(after_in_child=_release_in_child)
