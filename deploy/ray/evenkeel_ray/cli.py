"""`evenkeel-ray`: starts the driver, and becomes `evenkeel run` once the workers listen."""

import argparse
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        usage="%(prog)s FILE.sql [options] [options of `evenkeel run`]",
        description="Run a SQL file on a Ray cluster, or on a local one when there is none.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--address", metavar="HOST:PORT", help="the cluster [default: RAY_ADDRESS, or this machine's]")
    add("--workers", metavar="N", type=positive, help="how many [default: one for each node with CPUs]")
    add("--threads", metavar="N", type=positive, help="CPUs for each [default: its share of the least node]")
    add("--binary", metavar="FILE", default="evenkeel", help="evenkeel on every node [default: from PATH]")
    add("--tls-cert", metavar="FILE", type=os.path.abspath, help="a certificate chain for the workers' TLS")
    add("--tls-key", metavar="FILE", type=os.path.abspath, help="the certificate's key")
    args, run_args = parser.parse_known_args()
    if not run_args:
        parser.error("name a SQL file")
    if bool(args.tls_cert) != bool(args.tls_key):
        parser.error("--tls-cert and --tls-key go together")
    if not shutil.which(args.binary):
        parser.error(f"cannot find the program '{args.binary}'; install evenkeel, or name it with --binary")
    if os.sep in args.binary:
        args.binary = os.path.abspath(args.binary)
    return args, run_args


def main() -> None:
    args, run_args = parse()
    secret = os.environ.get("EVENKEEL_SECRET") or secrets.token_hex(32)
    to_driver, to_run = socket.socketpair()
    if os.fork() == 0:
        to_driver.close()
        return drive(args, secret, to_run)
    to_run.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    listing = to_driver.makefile("rb").readline().rstrip(b"\n")
    if not listing:
        # The driver has said why.
        sys.exit(1)
    to_driver.set_inheritable(True)
    command = [args.binary, "run", "--workers-file", os.fsdecode(listing), *run_args]
    os.execvpe(args.binary, command, os.environ | {"EVENKEEL_SECRET": secret})


def drive(args: argparse.Namespace, secret: str, to_run: socket.socket) -> None:
    """Sends the name of the list of workers once it is whole, and keeps it current until the run ends."""
    # A local cluster shares this new group. Were Ctrl-C to reach it, there would be no last checkpoint.
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)

    folder = tempfile.TemporaryDirectory(prefix="evenkeel-ray-")
    listing, draft = Path(folder.name, "workers"), Path(folder.name, "draft")

    def end_with_run() -> None:
        try:
            with folder:
                to_run.recv(1)
        finally:
            # Unlike Ray's own shutdown, this also ends a cluster that is only half started.
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_run, daemon=True).start()

    # Ray starts threads as it is imported, so that must wait until after the fork.
    from .driver import Failure, connect, supervise

    tls = ["--tls-cert", args.tls_cert, "--tls-key", args.tls_key] if args.tls_cert else []
    try:
        connect(args.address)
        lists = supervise([args.binary, "worker", *tls], secret, args.workers, args.threads)
        for changes, addresses in enumerate(lists):
            draft.write_text("\n".join(addresses))
            draft.replace(listing)
            if not changes:
                to_run.sendall(bytes(listing) + b"\n")
    except Failure as failure:
        sys.exit(f"error: {failure}")
