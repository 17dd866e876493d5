"""What a process and its descendants use, seen from outside."""

from contextlib import suppress

import psutil


def memory_of(process: psutil.Process) -> int:
    """RSS counts a shared page once for each process, but only Linux has PSS."""
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss


def family(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_by_process(pid: int) -> dict[psutil.Process, float]:
    """The user and system seconds so far of a process and of each descendant."""
    seconds = {}
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds[process] = times.user + times.system
    return seconds


def kill_tree(pid: int) -> None:
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


class ProcessTree:
    """These processes and their descendants, from when it is made to its last sample."""

    def __init__(self, *pids: int) -> None:
        self.peak_bytes = 0
        self._pids = pids
        # Kept by process, or one that exits would take its start-up off the others' total.
        self._cpu: dict[psutil.Process, float] = {}
        self.sample_cpu()
        self._cpu_before = sum(self._cpu.values())

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu.values()) - self._cpu_before

    @property
    def processes(self) -> int:
        return len(self._cpu)

    def sample_cpu(self) -> None:
        for pid in self._pids:
            self._cpu.update(cpu_by_process(pid))

    def sample_memory(self) -> int:
        held = 0
        for process in self._cpu:
            with suppress(psutil.NoSuchProcess):
                held += memory_of(process)
        self.peak_bytes = max(self.peak_bytes, held)
        return held
