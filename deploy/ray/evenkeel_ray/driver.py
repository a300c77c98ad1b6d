"""Has Ray place the workers and restart them, and follows where they are."""

import logging
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import RayError, RayTaskError

from . import actor

# After this many seconds without a new worker, the user is told what the wait is for.
PATIENCE = 15


class Failure(Exception):
    """The workers cannot be started."""


def connect(address: str | None) -> None:
    """Joins a cluster, or starts a local one that asks no cloud's metadata service."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # A node that finds a TPU asks Google's metadata service what kind it is.
    os.environ["TPU_VISIBLE_CHIPS"] = ""
    try:
        # Even with the dashboard and usage reporting off, Ray starts the dashboard's process, which asks
        # three metadata services which cloud this is. No option turns that off, and nothing here needs it.
        with patch("ray._private.services.start_api_server", return_value=("", None)):
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise Failure(f"cannot use Ray: {error}") from None
    ray.cloudpickle.register_pickle_by_value(actor)


def size(cpus: list[int], workers: int | None, threads: int | None) -> tuple[int, int]:
    """By default the workers are as many as the nodes with `cpus`, and as large as fits on each."""
    cpus = [count for count in cpus if count] or [1]
    workers = workers or len(cpus)
    return workers, threads or max(1, min(cpus) // math.ceil(workers / len(cpus)))


def seal(binary: str, secret: str, offer: str) -> str:
    """The secret, encrypted for the worker that made the offer."""
    environment = os.environ | {"EVENKEEL_SECRET": secret}
    done = subprocess.run(
        [binary, "seal", offer], env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Failure(done.stderr.removeprefix("error: ").strip())
    return done.stdout.strip()


def supervise(
    command: list[str], secret: str, workers: int | None, threads: int | None
) -> Iterator[list[str]]:
    """Yields the addresses once all workers listen, and again whenever one has been replaced."""
    cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    workers, threads = size(cpus, workers, threads)
    kind = ray.remote(actor.Worker).options(
        num_cpus=threads, scheduling_strategy="SPREAD", max_restarts=-1, max_task_retries=-1
    )
    actors: list[Any] = [kind.remote([*command, "--threads", str(threads)]) for _ in range(workers)]
    # Each actor has one call under way: for a new offer or, with the offer that it answers, to listen.
    calls: dict[Any, tuple[Any, str | None]] = {each.new_offer.remote(None): (each, None) for each in actors}
    addresses: dict[Any, str] = {}
    timeout: int | None = PATIENCE
    while calls:
        ready, _ = ray.wait(list(calls), timeout=timeout)
        if not ready:
            missing = workers - len(addresses)
            say(f"note: waiting for Ray to place {missing} of {workers} workers, with {threads} CPUs each")
            timeout = None
            continue
        worker, offer = calls.pop(ready[0])
        try:
            reply = ray.get(ready[0])
        except RayError as error:
            reason = error.cause if isinstance(error, RayTaskError) else error
            if len(addresses) < workers:
                raise Failure(reason) from None
            say(f"warning: worker {addresses[worker]} is not replaced: {reason}")
            ray.kill(worker)
            continue
        if offer is None:
            calls[worker.listen.remote(reply, seal(command[0], secret, reply))] = worker, reply
            continue
        calls[worker.new_offer.remote(offer)] = worker, None
        if reply is None:
            continue
        addresses[worker] = reply
        if len(addresses) == workers:
            timeout = None
            yield list(addresses.values())


def say(line: str) -> None:
    # A closed stderr must not end the workers.
    with suppress(OSError):
        print(line, file=sys.stderr)
