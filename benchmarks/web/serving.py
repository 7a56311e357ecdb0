"""A `capsteer serve` process for a benchmark to ask."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psutil


class Server:
    """The client of a server, and its process."""

    def __init__(self, client: httpx.Client, process: psutil.Process) -> None:
        self.client = client
        self.process = process
        self.slowest = 0.0  # the seconds of its slowest answer

    def ask(self, path: str, body: object = None, **request: Any) -> tuple[Any, float]:
        """The answer, and the seconds that it took."""
        started = time.perf_counter()
        response = self.client.request(
            "POST" if body is not None or request else "GET", path, json=body, **request
        )
        seconds = time.perf_counter() - started
        self.slowest = max(self.slowest, seconds)
        return response.raise_for_status().json(), seconds

    def upload(self, photo: Path) -> tuple[dict[str, Any], float]:
        """The photo's id and size, and the seconds that it took."""
        return self.ask("photos", content=photo.read_bytes(), params={"name": photo.name})

    @property
    def gigabytes(self) -> float:
        """Its resident memory."""
        return self.process.memory_info().rss / 1e9


@contextmanager
def serving(*options: object) -> Iterator[Server]:
    """A server with these options, on a free port, that has no photo cached."""
    command = [str(Path(sys.executable).with_name("capsteer")), "serve", "--port", "0", *map(str, options)]
    with (
        TemporaryDirectory() as cache,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | {"CAPSTEER_FEATURE_CACHE": cache}
        ) as process,
    ):
        assert process.stdout
        try:
            address = process.stdout.readline().strip()
            with httpx.Client(base_url=f"{address}api/", timeout=None, trust_env=False) as client:
                yield Server(client, psutil.Process(process.pid))
        finally:
            process.send_signal(signal.SIGINT)
