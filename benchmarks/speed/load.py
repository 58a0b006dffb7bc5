"""The load generator. It shares the servers' cores, so it sends ready-made bytes and parses answers afterwards."""

import json
import secrets
import socket
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import httpx
import numpy as np

from .inputs import MARK, Photo

MOST_CALLS = 200_000  # of one client in one run
TIMEOUT_SECONDS = 900


@dataclass(frozen=True, eq=False)
class Call:
    port: int
    wire: bytes
    labels: list[str]  # the true ones
    teaches: bool

    @classmethod
    def of(cls, url: str, photos: Sequence[Photo], teaches: bool, **fields: str) -> "Call":
        labels = [photo.label for photo in photos]
        files = [("images", ("photo.jpg", photo.jpeg, "image/jpeg")) for photo in photos]
        request = httpx.Request("POST", url, data=fields | ({"labels": labels} if teaches else {}), files=files)
        lines = [b"POST %s HTTP/1.1" % request.url.raw_path, *(b"%s: %s" % header for header in request.headers.raw)]
        return cls(request.url.port, b"\r\n".join([*lines, b"", request.read()]), labels, teaches)


@dataclass(frozen=True)
class Reply:
    call: Call
    sent: float
    received: float
    body: bytes

    @cached_property
    def answer(self) -> dict[str, Any]:
        return json.loads(self.body)

    @property
    def guesses(self) -> list[str]:
        return [prediction["ranking"][0]["label"] for prediction in self.answer["predictions"]]


@dataclass(frozen=True)
class Run:
    by_client: Sequence[Sequence[Reply]]

    @cached_property
    def replies(self) -> list[Reply]:
        return [reply for replies in self.by_client for reply in replies]

    @property
    def images(self) -> int:
        return sum(len(reply.call.labels) for reply in self.replies)

    @property
    def seconds(self) -> float:
        return max(reply.received for reply in self.replies) - min(reply.sent for reply in self.replies)

    @property
    def throughput(self) -> float:
        return self.images / self.seconds

    def milliseconds(self, percentile: float = 50) -> float:
        return 1e3 * float(np.percentile([reply.received - reply.sent for reply in self.replies], percentile))

    @property
    def accuracy(self) -> float:
        """In percent. A call counts once however often it was sent, so that a faster side has the same test."""
        replies = {reply.call: reply for reply in self.replies}.values()
        pairs = [pair for reply in replies for pair in zip(reply.guesses, reply.call.labels, strict=True)]
        return 100 * float(np.mean([guess == label for guess, label in pairs]))


def drive(clients: Sequence[Iterable[Call]], seconds: float = TIMEOUT_SECONDS) -> Run:
    """Each client sends its calls one after another, to one server, until they or the time run out."""
    deadline = time.perf_counter() + seconds
    with ThreadPoolExecutor(len(clients)) as threads:
        run = Run(list(threads.map(lambda calls: _converse(calls, deadline), clients)))
    for reply in run.replies:
        if reply.call.teaches and reply.answer["learned"] != len(reply.call.labels):
            raise RuntimeError(f"Of {len(reply.call.labels)} new images, {reply.answer['learned']} were learned.")
    return run


def sharing(calls: Sequence[Call], clients: int) -> list[Iterable[Call]]:
    """Clients that go round the calls together, each taking the next one."""
    return [cycle(calls)] * clients


def _converse(calls: Iterable[Call], deadline: float) -> list[Reply]:
    replies = []
    with socket.socket() as connection, connection.makefile("rb") as incoming:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for call in islice(calls, MOST_CALLS):
            if not replies:
                connection.connect(("127.0.0.1", call.port))
            wire = call.wire.replace(MARK, secrets.token_hex(len(MARK) // 2).encode()) if call.teaches else call.wire
            sent = time.perf_counter()
            connection.sendall(wire)
            status, length = incoming.readline(), 0
            while header := incoming.readline().strip().lower():
                if header.startswith(b"content-length:"):
                    length = int(header.partition(b":")[2])
            body = incoming.read(length)
            replies.append(Reply(call, sent, time.perf_counter(), body))
            if not status.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"The server answered {status.decode().strip() or 'nothing'}: {body.decode()}")
            if replies[-1].received > deadline:
                break
    return replies
