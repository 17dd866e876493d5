"""Which state actor has which sessions.

A session's bucket is stored with it and never changes. Buckets are dealt out to however many shards a
runtime has, so runtimes with different numbers of shards can share a store.
"""

import zlib
from typing import NamedTuple

BUCKETS = 48
MAX_SHARDS = 16


class Shard(NamedTuple):
    number: int = 0
    of: int = 1

    def buckets(self) -> range:
        return range(self.number, BUCKETS, self.of)


WHOLE = Shard()


def bucket_of(session: str) -> int:
    return zlib.crc32(session.encode()) % BUCKETS


def shard_of(session: str, shards: int) -> int:
    return bucket_of(session) % shards
