"""A container's command as process 1 of a sandbox, with its user, its mounts and a read-only root.

Every image is this machine's /usr and this Python. Only /app differs from tag to tag.
"""

import asyncio
import base64
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rehearsal.network import API_SERVER

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/sys",
    "/etc/alternatives",
    sys.base_prefix,
    sys.prefix,
)
_PATH = [f"{sys.prefix}/bin", *map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/bin", "/bin"]


def environment(container, pod, secrets):
    variables = {"PATH": os.pathsep.join(_PATH), "LANG": "C.UTF-8", "KUBERNETES_SERVICE_HOST": API_SERVER}
    for each in container.get("env", []):
        match each:
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                variables[each["name"]] = base64.b64decode(secrets[secret][key]).decode()
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                variables[each["name"]] = pod["metadata"]["name"]
            case _:
                variables[each["name"]] = each["value"]
    return variables


class Container:
    def __init__(self, spec, pod, variables, mounts, enter, log):
        self.spec, self.ready, self.starts = spec, False, 0
        self._variables, self._log = variables, log
        self._process = None
        user = pod["spec"]["securityContext"]["runAsUser"]
        sandbox = [
            "bwrap",
            "--unshare-pid",
            "--as-pid-1",
            "--unshare-ipc",
            "--unshare-uts",
            "--cap-add",
            "ALL",
        ]
        sandbox += ["--hostname", pod["metadata"]["name"], "--proc", "/proc", "--dev", "/dev"]
        for inside, outside in sorted(({each: each for each in _SYSTEM} | mounts).items()):
            kind = "--bind" if inside in mounts else "--ro-bind-try"
            sandbox += ["--dir", Path(inside).parent, kind, outside, inside]
        sandbox += ["--remount-ro", "/", "--chdir", spec.get("workingDir", "/app")]
        unprivileged = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all"]
        words = [
            re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word)
            for word in spec["command"] + spec.get("args", [])
        ]
        self._command = [*enter, *sandbox, *unprivileged, *words]

    @property
    def exit_code(self):
        return self._process and self._process.returncode

    async def start(self):
        self.starts += 1
        with self._log.open("a") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self._command, env=self._variables, stdout=log, stderr=log, start_new_session=True
            )

    async def ended(self):
        if self._process:
            await self._process.wait()

    def send(self, signal):
        if self._process and self.exit_code is None:
            with suppress(psutil.NoSuchProcess):
                for first in psutil.Process(self._process.pid).children():
                    first.send_signal(signal)
