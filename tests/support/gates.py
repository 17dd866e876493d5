"""Ways to see and hold work in other processes. They are files, so they outlive a killed host."""

import asyncio
from dataclasses import dataclass
from pathlib import Path


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


@dataclass
class Tally:
    """Side effects, counted outside the product."""

    path: Path

    def add(self, entry):
        with self.path.open("a") as file:
            file.write(f"{entry}\n")

    @property
    def entries(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    async def reaches(self, count):
        await until(lambda: len(self.entries) >= count)


@dataclass
class Gate:
    path: Path

    def open(self):
        self.path.touch()

    async def wait(self):
        await until(self.path.exists, seconds=150)
