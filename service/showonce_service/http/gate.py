"""What every request passes before its body is read: where it comes from, its key, and room for its bytes."""

import asyncio
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from showonce.errors import Forbidden, InvalidRequest, LimitExceeded, Overloaded, ShowonceError

from ..service import Service
from ..settings import MIB, is_loopback
from .problems import problem_response

PUBLIC = re.compile(r"/(|health|ready|docs|openapi\.json|(static|docs)/.*)", re.DOTALL)
TAKES_IMAGES = re.compile(r"/classify|/sessions/[^/]+/(learn|forget|tasks|tasks/[^/]+/images)")
TAKES_EXPORT = re.compile(r"/sessions/[^/]+/import")
MAX_JSON_BYTES = MIB
STALL_SECONDS = 60


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._keys, self._settings = app, service.keys, service.settings
        self._queued_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, path = Headers(scope=scope), scope["path"]
        reserved = received = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            if size > reserved:
                self._require_room(path, size, others=self._queued_bytes - reserved)
                self._queued_bytes += size - reserved
                reserved = size

        async def counted_receive() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await receive()
            except TimeoutError as error:
                raise InvalidRequest(f"The upload stalled for {STALL_SECONDS} seconds.") from error
            received += len(message.get("body", b""))
            reserve(received)  # a chunked body does not say its size beforehand
            return message

        try:
            scope["caller"] = None
            if not self._settings.needs_key:
                self._require_own_site(headers)
            elif not PUBLIC.fullmatch(path):
                scheme, _, secret = headers.get("authorization", "").partition(" ")
                scope["caller"] = await self._keys.authenticate(secret.strip() if scheme.lower() == "bearer" else "")
            reserve(int(headers.get("content-length", 0)))
        except ShowonceError as error:
            return await problem_response(error)(scope, receive, send)
        try:
            await self._app(scope, counted_receive, send)
        finally:
            self._queued_bytes -= reserved

    def _require_own_site(self, headers: Headers) -> None:
        """With no key, a page from elsewhere could post to loopback, or point its own host name there."""
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        name = re.sub(r":\d*$", "", host).strip("[]")
        if not is_loopback(name) and name not in self._settings.allowed_hosts:
            raise Forbidden(
                "This server has no key, so it answers only to localhost. Set SHOWONCE_API_KEY, or add this "
                "host name to SHOWONCE_ALLOWED_HOSTS."
            )
        allowed = {f"http://{host}", f"https://{host}", *self._settings.allowed_origins}
        if origin is not None and origin.lower() not in allowed and "*" not in allowed:
            raise Forbidden("Pages from other sites may not use this server. See SHOWONCE_ALLOWED_ORIGINS.")

    def _require_room(self, path: str, size: int, others: int) -> None:
        settings = self._settings
        limit = (
            "max_body_bytes" if TAKES_IMAGES.fullmatch(path) else TAKES_EXPORT.fullmatch(path) and "max_import_bytes"
        )
        if limit and size > getattr(settings, limit):
            raise LimitExceeded(settings.past_limit(limit, "The request's body has too many bytes"))
        if not limit and size > MAX_JSON_BYTES:
            raise LimitExceeded(f"This route takes a body of at most {MAX_JSON_BYTES:,} bytes.")
        if others and others + size > settings.max_queued_bytes:
            raise Overloaded(settings.past_limit("max_queued_bytes", "Too many uploaded bytes are waiting"))
