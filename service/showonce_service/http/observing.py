"""A log line and metrics for each request. Neither holds a session id, a label or a file name."""

import logging
import os
import re
import secrets
import time
from http import HTTPMethod

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .problems import problem_response

log = logging.getLogger("showonce")

REQUESTS = Counter("showonce_requests", "Requests answered.", ["method", "route", "status"])
SECONDS = Histogram("showonce_request_seconds", "Time to answer.", ["method", "route"])
IN_FLIGHT = Gauge("showonce_requests_in_flight", "Requests being answered.", multiprocess_mode="livesum")
IMAGES = Counter("showonce_images", "Images by what became of them.", ["outcome"])

USABLE_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
PROBES = ("/health", "/ready", "/metrics")
CLIENT_LEFT = 499


def metrics_text() -> bytes:
    registry = REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        offered = Headers(scope=scope).get("x-request-id", "")
        request_id = offered if USABLE_ID.fullmatch(offered) else secrets.token_hex(8)
        began, status = time.perf_counter(), CLIENT_LEFT

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            with IN_FLIGHT.track_inprogress():
                await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.exception("request=%s failed", request_id)
            if status == CLIENT_LEFT:
                await problem_response(error)(scope, receive, send_with_id)
        seconds = time.perf_counter() - began
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        REQUESTS.labels(method, route, status).inc()
        SECONDS.labels(method, route).observe(seconds)
        if route not in PROBES or status != 200:
            log.info(
                "request=%s method=%s route=%s status=%d ms=%.1f",
                request_id,
                method,
                route,
                status,
                seconds * 1e3,
            )
