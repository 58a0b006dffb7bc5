"""Every call of the API, written once. `AsyncClient` awaits these, and `Client` runs them to their end."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from . import merging
from .connection import Connection
from .errors import InvalidRequest, ShowonceError
from .schemas import (
    MAX_EXPLAINED_IMAGES,
    Classified,
    Copy,
    DeleteClass,
    Forgotten,
    HeadName,
    IssuedKey,
    Key,
    KeyRequest,
    Learned,
    Merge,
    Readiness,
    Region,
    Rename,
    Report,
    Request,
    Role,
    ServerInfo,
    Session,
    SessionPage,
    SessionSettings,
    Strictness,
    Task,
)
from .uploads import Images, Labels, Upload, as_uploads, one_label_each, refuse_filed_twice, split
from .validation import checked, issued_id, session_id

T = TypeVar("T")

FINISHED = ("done", "failed", "cancelled")
EARLIER_PARTS_STAND = "The requests before it succeeded."


class Settings(TypedDict, total=False):
    model: str
    region: Region | None
    unknown: Strictness
    head: HeadName


class Operations:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call
        self._limits: dict[str, int] | None = None

    async def learn(self, session: str, images: Images, labels: Labels, *, receipts: bool = False) -> Learned:
        """Teaches one image or many, with one label each or one for all. Creates the session if need be.

        What exceeds the server's limits goes as several requests. If one fails, those before it stay learned,
        and the error says so. Calling again is safe, since an image counts once.
        """
        path = _session_path(session) + "/learn"
        uploads, each, parts = await self._labelled(images, labels)
        answers = await _in_parts(
            parts, lambda part: self._post(Learned, path, uploads[part], each[part], receipts=receipts)
        )
        return merging.learned(answers, parts)

    async def classify(self, session: str, images: Images, *, top: int = 5, explain: bool = False) -> Classified:
        """One prediction an image, in the order given. `explain` adds a map of what spoke for the label."""
        query: dict[str, Any] = {"session": session_id(session), "top": top, "explain": explain}
        uploads = await self._connection.run(lambda: as_uploads(images))
        parts = await self._split([upload.size for upload in uploads], MAX_EXPLAINED_IMAGES if explain else None)
        return merging.classified(
            await _in_parts(parts, lambda part: self._post(Classified, "/classify", uploads[part], **query))
        )

    async def forget(self, session: str, images: Images) -> Forgotten:
        """Takes learned images back out of the session."""
        path = _session_path(session) + "/forget"
        uploads = await self._connection.run(lambda: as_uploads(images))
        parts = await self._split([upload.size for upload in uploads])
        return merging.forgotten(await _in_parts(parts, lambda part: self._post(Forgotten, path, uploads[part])))

    async def forget_receipts(self, session: str, receipts: Iterable[str | None] | None) -> Forgotten:
        """Forgets exactly, and without the images. Takes `Learned.receipts` as it is."""
        path = _session_path(session) + "/forget"
        given = [receipts] if isinstance(receipts, str) else [receipt for receipt in receipts or () if receipt]
        if not given:
            raise InvalidRequest("No receipts were given. `learn` returns them with `receipts=True`.")
        parts = await self._split([len(receipt) for receipt in given])
        return merging.forgotten(
            await _in_parts(parts, lambda part: self._call(Forgotten, "POST", path, json={"receipts": given[part]}))
        )

    async def sessions(self) -> list[Session]:
        """All that the key reaches."""
        page = await self._call(SessionPage, "GET", "/sessions")
        found = page.sessions
        while page.next:
            page = await self._call(SessionPage, "GET", "/sessions", params={"after": page.next})
            found += page.sessions
        return found

    async def session(self, session: str) -> Session:
        return await self._call(Session, "GET", _session_path(session))

    async def configure(self, session: str, **settings: Unpack[Settings]) -> Session:
        """Changes only the settings given. Creates the session if need be. `region=None` is no region."""
        return await self._call(Session, "PUT", _session_path(session), json=_body(SessionSettings, **settings))

    async def report(self, session: str) -> Report:
        """Accuracy per class, the classes that get confused, and what to teach next."""
        return await self._call(Report, "GET", _session_path(session) + "/report")

    async def delete_session(self, session: str) -> None:
        await self._connection.request("DELETE", _session_path(session))

    async def copy_session(self, session: str, to: str) -> Session:
        body = _body(Copy, to=session_id(to))
        return await self._call(Session, "POST", _session_path(session) + "/copy", json=body)

    async def export_session(self, session: str, *, exemplars: bool = True) -> bytes:
        """A `.showonce` file. `exemplars=False` leaves out the reduced images that a task has kept."""
        path = _session_path(session) + "/export"
        return (await self._connection.request("GET", path, params={"exemplars": exemplars})).content

    async def import_session(self, session: str, file: bytes | str | PathLike[str]) -> Session:
        """Makes a new session from an export."""
        path = _session_path(session) + "/import"
        data = file if isinstance(file, bytes) else await self._connection.run(Path(file).read_bytes)
        headers = {"Content-Type": "application/octet-stream"}
        return await self._call(Session, "POST", path, content=data, headers=headers)

    async def export_onnx(self, session: str) -> bytes:
        """A standalone classifier, from pixels to the session's answers."""
        return (await self._connection.request("GET", _session_path(session) + "/classifier.onnx")).content

    async def rename_class(self, session: str, label: str, to: str) -> Session:
        return await self._edit_classes(session, "rename", _body(Rename, label=label, to=to))

    async def merge_classes(self, session: str, labels: Labels, into: str) -> Session:
        merged = [labels] if isinstance(labels, str) else list(labels)
        return await self._edit_classes(session, "merge", _body(Merge, labels=merged, into=into))

    async def delete_class(self, session: str, label: str) -> Session:
        return await self._edit_classes(session, "delete", _body(DeleteClass, label=label))

    async def create_task(
        self, session: str, images: Images, labels: Labels, *, exemplars: int = 20, start: bool = True
    ) -> Task:
        """Uploads images for tuning the session's extractor. If the upload fails, the task is cancelled.

        The server keeps the images until the task ends, and then `exemplars` reduced ones a class.
        `start=False` leaves the task open for `add_to_task`.
        """
        path = _session_path(session) + "/tasks"
        uploads, each, (first, *rest) = await self._labelled(images, labels)
        task = await self._post(Task, path, uploads[first], each[first], exemplars=exemplars, start=start and not rest)
        if not rest:
            return task
        try:
            task = await self._add(task.session, task.id, uploads, each, rest, "The task was cancelled.")
            return await self.start_task(session, task.id) if start else task
        except BaseException:
            with suppress(ShowonceError):
                await self.cancel_task(session, task.id)
            raise

    async def add_to_task(self, session: str, task: str, images: Images, labels: Labels) -> Task:
        return await self._add(session, task, *await self._labelled(images, labels), EARLIER_PARTS_STAND)

    async def start_task(self, session: str, task: str) -> Task:
        return await self._call(Task, "POST", _task_path(session, task) + "/start")

    async def tasks(self, session: str) -> list[Task]:
        """Oldest first."""
        return await self._call(list[Task], "GET", _session_path(session) + "/tasks")

    async def task(self, session: str, task: str) -> Task:
        return await self._call(Task, "GET", _task_path(session, task))

    async def wait_for_task(
        self,
        session: str,
        task: str,
        *,
        on_progress: Callable[[Task], object] | None = None,
        timeout: float | None = None,  # noqa: ASYNC109 (the blocking client has no other way)
        interval: float = 1.0,
    ) -> Task:
        """Returns the task once it is done, failed or cancelled. A `TimeoutError` leaves it running."""
        began = time.monotonic()
        while True:
            record = await self.task(session, task)
            if on_progress:
                on_progress(record)
            if record.state in FINISHED:
                return record
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError(f"Task {task} is still {record.state} after {timeout:g} seconds.")
            await self._connection.sleep(interval)

    async def cancel_task(self, session: str, task: str) -> Task:
        return await self._call(Task, "DELETE", _task_path(session, task))

    async def rollback_task(self, session: str, task: str, *, discard: bool = False) -> Session:
        """Restores the session as it was before the task. `discard` allows losing what has changed since."""
        path = _task_path(session, task) + "/rollback"
        return await self._call(Session, "POST", path, params={"discard": discard})

    async def create_key(
        self,
        name: str = "key",
        *,
        role: Role = "teach",
        namespace: str | None = None,
        max_sessions: int | None = None,
        max_tasks: int | None = None,
    ) -> IssuedKey:
        """Needs an admin key. The new key is in this answer, and in no later one."""
        body = _body(
            KeyRequest,
            name=name,
            role=role,
            namespace=namespace,
            max_sessions=max_sessions,
            max_tasks=max_tasks,
        )
        return await self._call(IssuedKey, "POST", "/keys", json=body)

    async def keys(self) -> list[Key]:
        return await self._call(list[Key], "GET", "/keys")

    async def revoke_key(self, id: str) -> None:
        await self._connection.request("DELETE", f"/keys/{issued_id(id, 'key')}")

    async def info(self) -> ServerInfo:
        """The server's models and limits, and what this key may do."""
        info = await self._call(ServerInfo, "GET", "/info")
        self._limits = info.limits
        return info

    async def ready(self) -> Readiness:
        """Raises `Unavailable` while the server cannot serve."""
        return await self._call(Readiness, "GET", "/ready")

    async def metrics(self) -> str:
        """In Prometheus's text format."""
        return (await self._connection.request("GET", "/metrics")).text

    async def _split(self, sizes: Sequence[int], at_most: int | None = None) -> list[slice]:
        if len(sizes) == 1:
            return [slice(0, 1)]
        limits = self._limits or (await self.info()).limits
        return split(sizes, min(limits["max_images"], at_most or len(sizes)), limits["max_body_bytes"])

    async def _labelled(self, images: Images, labels: Labels) -> tuple[list[Upload], list[str], list[slice]]:
        uploads = await self._connection.run(lambda: as_uploads(images))
        each = one_label_each(labels, len(uploads))
        parts = await self._split([upload.size for upload in uploads])
        if len(parts) > 1:  # across two requests, the server would take the second label for a correction
            await self._connection.run(lambda: refuse_filed_twice(uploads, each))
        return uploads, each, parts

    async def _post(
        self,
        answer: type[T],
        path: str,
        uploads: Sequence[Upload],
        labels: Sequence[str] = (),
        **query: object,
    ) -> T:
        files = await self._connection.run(lambda: [("images", upload.form_file()) for upload in uploads])
        return await self._call(answer, "POST", path, params=query, files=files, data={"labels": labels})

    async def _add(
        self,
        session: str,
        task: str,
        uploads: list[Upload],
        labels: list[str],
        parts: list[slice],
        leaves: str,
    ) -> Task:
        path = _task_path(session, task) + "/images"
        answers = await _in_parts(parts, lambda part: self._post(Task, path, uploads[part], labels[part]), leaves)
        return answers[-1]

    async def _edit_classes(self, session: str, edit: str, body: dict[str, Any]) -> Session:
        return await self._call(Session, "POST", f"{_session_path(session)}/classes/{edit}", json=body)


async def _in_parts(
    parts: Sequence[slice], send: Callable[[slice], Awaitable[T]], leaves: str = EARLIER_PARTS_STAND
) -> list[T]:
    """Sends one part after another. An error's `items` count from the start of the whole upload."""
    answers = []
    for part in parts:
        try:
            answers.append(await send(part))
        except ShowonceError as error:
            if not part.start:
                raise
            place = f"This was the request for images {part.start} to {part.stop - 1}, counting from 0."
            detail = f"{error.detail} ({place} {leaves})"
            raise type(error)(detail, merging.shifted(error.items, part)) from error
    return answers


def _session_path(session: str) -> str:
    return f"/sessions/{session_id(session)}"


def _task_path(session: str, task: str) -> str:
    return f"{_session_path(session)}/tasks/{issued_id(task, 'task')}"


def _body(kind: type[Request], **fields: object) -> dict[str, Any]:
    request: Request = checked(kind, fields, "The request")
    return request.model_dump(mode="json", exclude_unset=True)
