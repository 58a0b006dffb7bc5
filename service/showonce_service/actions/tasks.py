"""Filling, starting, cancelling and rolling back tasks. The worker does the rest."""

import asyncio
import io
import logging
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b

from PIL import Image

from showonce import schemas
from showonce.errors import Conflict, LimitExceeded, ShowonceError, Unavailable, Unsupported
from showonce_models.arrays import Pixels

from ..models import can_run_tasks
from ..service import Service
from ..sessions.archive import Archive
from ..sessions.draft import Draft, Outdated
from ..sessions.records import Profile, damage_reported, now
from ..sessions.writer import Edit, Operation
from ..tasks.index import Index
from ..tasks.ledger import UNFINISHED, Ledger, TaskRecord
from .images import Lens, Upload, digests, require_one_label_each
from .managing import edit_and_tidy, existing_or_new

log = logging.getLogger("showonce")


@dataclass(frozen=True)
class _Lesson:
    """One request's images, checked and reduced to the pixels that the extractor sees."""

    uploads: Sequence[Upload]
    labels: Sequence[str]
    keys: list[str]
    pngs: list[bytes]
    operation: Operation


def reduction_of(profile: Profile) -> str:
    """Stands for all that decides a stored image's name and pixels."""
    return blake2b(repr((profile.salt, profile.fingerprint, profile.frame)).encode(), digest_size=8).hexdigest()


async def read_labels(service: Service, profile: Profile, task: TaskRecord) -> dict[str, str]:
    """Image key → label, for all that was uploaded to the task."""
    index = (await _ledger(service, task.session, profile, None)).index(task.id)
    with damage_reported(task.session):
        if labels := await asyncio.to_thread(index.labels):
            return labels
    raise Conflict("The task has ended.")


async def create(
    service: Service,
    session_id: str,
    uploads: Sequence[Upload],
    labels: Sequence[str],
    operation: Operation,
    caller: schemas.Key | None,
    exemplars: int,
    and_start: bool,
) -> TaskRecord:
    basis, birth = await existing_or_new(service, session_id, caller)
    lesson = await _prepare(service, session_id, basis, uploads, labels, operation)
    _require_room(service, basis, len(set(lesson.keys)), labels)
    task = TaskRecord(
        id=blake2b(f"{basis.epoch} {operation.id}".encode(), digest_size=8).hexdigest(),
        session=session_id,
        state="open",
        progress=0,
        images=0,
        created=now(),
        images_kept=f"All, reduced, until the task ends; then up to {exemplars} a class.",
        reduction=reduction_of(basis),
        exemplars=exemplars,
    )
    async with service.ledgers.admitting:
        if not (await _ledger(service, session_id, basis)).find(task.id):
            await service.ledgers.admit(caller)
            if birth:
                try:
                    edit = Edit(Operation(), lambda draft: draft.require_optics_of(basis), birth=birth)
                    await service.writer.apply(session_id, edit)
                except Outdated as error:
                    raise Unavailable("Another request created the session meanwhile. Try again.") from error
            await service.ledgers.add(basis.epoch, task)
    try:
        task = await _attach(service, session_id, basis, task.id, lesson)
    except ShowonceError:
        with suppress(ShowonceError):  # or else it is abandoned, like any task that is never started
            await service.ledgers.change(basis.epoch, lambda ledger: _drop_if_empty(ledger, task.id))
            await service.store.delete("pending", f"{session_id}/{task.id}")
            await service.ledgers.tidy(basis.epoch)
        raise
    return await start(service, session_id, task.id) if and_start else task


def _drop_if_empty(ledger: Ledger, task_id: str) -> None:
    task = ledger.task(task_id)
    if task.images:
        raise Conflict("The task has images from an earlier request.")
    ledger.tasks.remove(task)


async def add_images(
    service: Service,
    session_id: str,
    task_id: str,
    uploads: Sequence[Upload],
    labels: Sequence[str],
    operation: Operation,
) -> TaskRecord:
    profile = await service.reader.profile(session_id)
    (await _ledger(service, session_id, profile)).task(task_id)
    lesson = await _prepare(service, session_id, profile, uploads, labels, operation)
    return await _attach(service, session_id, profile, task_id, lesson)


async def _prepare(
    service: Service,
    session_id: str,
    profile: Profile,
    uploads: Sequence[Upload],
    labels: Sequence[str],
    operation: Operation,
) -> _Lesson:
    learner = await service.models.learner(profile.model, profile.fingerprint)
    if not can_run_tasks(learner):
        raise Unsupported(f"The model {profile.model!r} takes no tasks: its extractor has no blocks to tune.")
    images = await digests(uploads)
    keys = [profile.image_key(digest) for digest in images]
    require_one_label_each(uploads, keys, labels, {})
    pngs = await (await Lens.of(service, session_id, profile, learner)).decoded(uploads, _png)
    return _Lesson(uploads, labels, keys, pngs, operation.about("task", images, labels))


def _png(pixels: Pixels) -> bytes:
    """Lossless, so that a stored image gives the very features that its upload would."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


async def _attach(service: Service, session_id: str, profile: Profile, task_id: str, lesson: _Lesson) -> TaskRecord:
    epoch, operation = profile.epoch, lesson.operation
    wanted = Index(task_id, {}).names(operation.id, lesson.keys)

    def enter(ledger: Ledger) -> tuple[TaskRecord, Collection[str]]:
        """Gives the task, and the keys that are new to it."""
        task, index = ledger.task(task_id), ledger.index(task_id)
        if seal := index.seal_of(operation.id):
            operation.require_same(seal, profile)
            return task, ()
        if task.state != "open":
            raise Conflict(f"The task is {task.state}. Only an open one (`start=false`) takes more images.")
        with damage_reported(session_id):
            earlier = index.labels()
        require_one_label_each(lesson.uploads, lesson.keys, lesson.labels, earlier)
        new = {key: label for key, label in zip(lesson.keys, lesson.labels, strict=True) if key not in earlier}
        index.add(operation.id, operation.seal(profile), new, task.images)
        task.images, task.heartbeat = task.images + len(new), time.time()
        _require_room(service, profile, task.images, index.classes())
        return task, new

    # First on a ledger that is thrown away, so that a refused upload writes no file.
    task, new = enter(await _ledger(service, session_id, profile, wanted))
    files = {f"{task_id}/{key}": png for key, png in zip(lesson.keys, lesson.pngs, strict=True) if key in new}
    try:
        await asyncio.to_thread(service.files.write_all, epoch, files)
        return (await service.ledgers.change(epoch, enter, wanted))[0]
    finally:
        await service.ledgers.tidy_after_writing(epoch, task)


def _require_room(service: Service, profile: Profile, images: int, labels: Iterable[str]) -> None:
    settings = service.settings
    if images > settings.max_task_images:
        raise LimitExceeded(settings.past_limit("max_task_images", f"The task would have {images:,} images"))
    service.writer.require_room(profile, classes=len({*profile.classes, *labels}))


async def _ledger(service: Service, session_id: str, profile: Profile, wanted: Iterable[str] | None = ()) -> Ledger:
    return await service.ledgers.read(profile.epoch, wanted) or Ledger(session=session_id)


async def ledger_of(service: Service, session_id: str) -> Ledger:
    return await _ledger(service, session_id, await service.reader.profile(session_id))


async def start(service: Service, session_id: str, task_id: str) -> TaskRecord:
    def enqueue(ledger: Ledger) -> TaskRecord:
        task = ledger.task(task_id)
        if task.state == "open":
            if not task.images:
                raise Conflict("The task has no images yet.")
            task.state = "queued"
            ledger.tasks.remove(task)
            ledger.tasks.append(task)
        return task

    epoch = (await service.reader.profile(session_id)).epoch
    task = await service.ledgers.change(epoch, enqueue)
    try:
        await service.queue.send(epoch)
    except Exception:  # the task is recorded, and an idle worker finds it anyway
        log.exception("A worker could not be told of a task")
    return task


async def cancel(service: Service, session_id: str, task_id: str) -> TaskRecord:
    def end(ledger: Ledger) -> TaskRecord:
        task = ledger.task(task_id)
        if task.state in UNFINISHED:
            if task.publishing:
                raise Conflict("The task is already being applied. Roll it back once it is done.")
            task.end("cancelled")
        return task

    epoch = (await service.reader.profile(session_id)).epoch
    task = await service.ledgers.change(epoch, end)
    await service.ledgers.tidy(epoch)
    return task


async def roll_back(
    service: Service, session_id: str, task_id: str, discard: bool, operation: Operation
) -> schemas.Session:
    def restore(draft: Draft) -> None:
        profile, point = draft.profile, draft.profile.restore
        if point is None or point.task != task_id:
            raise Conflict(
                "Only a session's latest finished task can be rolled back, once, and not after an image was "
                "forgotten or a class deleted."
            )
        if profile.version != point.version and not discard:
            raise Conflict(
                "The session has changed since that task, and rolling back would undo those changes too. "
                "Send `discard=true` if that is what you want."
            )
        with damage_reported(session_id):
            draft.become(Archive.read(service.files.read(profile.epoch, point.path)).draft(draft.learner))

    def note(ledger: Ledger) -> None:
        task = ledger.task(task_id)
        task.rolled_back, task.images_kept = True, "None."

    (await ledger_of(service, session_id)).task(task_id)
    edit = Edit(operation.about("roll back", task_id), restore, keys=None)
    profile, _ = await edit_and_tidy(service, session_id, edit)
    await service.ledgers.change(profile.epoch, note)
    return profile.public(session_id)
