"""The actor. It travels by value, so the nodes need evenkeel and Ray but not this package."""

import os
import subprocess
import sys
from contextlib import suppress

import ray

OFFER = "seal the secret for "
LISTENING = "listening on "


class Worker:
    """Holds one `evenkeel worker`, and dies with it, so that Ray makes both anew.

    Ray's connections are not encrypted, so the secret comes sealed, and only the worker can open it.
    """

    def __init__(self, command: list[str]) -> None:
        self.command, self.host = command, ray.util.get_node_ip_address()
        self.process: subprocess.Popen[str] | None = None
        self.offer = self.address = ""

    def new_offer(self, known: str | None) -> str:
        """Never returns the `known` one. Ray repeats the call on the actor that follows this one."""
        self.process = self.process or self.start()
        self.offer = self.offer or self.read(self.process, OFFER)
        if self.offer != known:
            return self.offer
        sys.stderr.writelines(self.process.stdout or ())
        os._exit(1)

    def listen(self, offer: str, sealed: str) -> str | None:
        """Returns the worker's address, or None if the worker that made the offer is gone."""
        if offer != self.offer or not self.process or not self.process.stdin:
            return None
        if not self.address:
            # A worker that has died says why on its stdout.
            with suppress(BrokenPipeError):
                print(sealed, file=self.process.stdin, flush=True)
            self.address = self.read(self.process, LISTENING)
        return self.address

    def start(self) -> subprocess.Popen[str]:
        listen = f"[{self.host}]:0" if ":" in self.host else f"{self.host}:0"
        try:
            return subprocess.Popen(
                [*self.command, "--listen", listen, "--sealed-secret", "--until-stdin-closes"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise RuntimeError(f"cannot start a worker on {self.host}: {error}") from None

    def read(self, process: subprocess.Popen[str], prefix: str) -> str:
        """The rest of the worker's next line that starts with `prefix`."""
        said = ""
        for line in process.stdout or ():
            if line.startswith(prefix):
                return line.removeprefix(prefix).strip()
            said += line
        reason = said.removeprefix("error: ").strip() or f"it ended with status {process.wait()}"
        raise RuntimeError(f"cannot start a worker on {self.host}: {reason}")
