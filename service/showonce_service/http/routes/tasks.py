from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from showonce.schemas import Session, Task

from ...actions import tasks
from ..dependencies import Caller, LabelForAll, SessionId, TheService, Write
from ..uploads import described, read_body

router = APIRouter(tags=["tasks"])

TaskId = Annotated[str, Path(max_length=64)]


@router.post("/sessions/{id}/tasks", status_code=202, openapi_extra=described("images", "labels"))
async def create_task(
    request: Request,
    service: TheService,
    session: SessionId,
    caller: Caller,
    operation: Write,
    label: LabelForAll = None,
    start: Annotated[bool, Query(description="False leaves the task open for more images.")] = True,
    exemplars: Annotated[int, Query(ge=0, le=1000, description="Images to keep of each class.")] = 20,
) -> Task:
    """Tune the session's extractor on these images with PODNet, in the background. This keeps images."""
    body = await read_body(request, service.settings, "images", "labels")
    labels = body.paired_labels(label)
    return await tasks.create(service, session, body.images, labels, operation, caller, exemplars, start)


@router.post("/sessions/{id}/tasks/{task}/images", openapi_extra=described("images", "labels"))
async def add_task_images(
    request: Request,
    service: TheService,
    session: SessionId,
    task: TaskId,
    operation: Write,
    label: LabelForAll = None,
) -> Task:
    body = await read_body(request, service.settings, "images", "labels")
    return await tasks.add_images(service, session, task, body.images, body.paired_labels(label), operation)


@router.post("/sessions/{id}/tasks/{task}/start", status_code=202)
async def start_task(service: TheService, session: SessionId, task: TaskId) -> Task:
    return await tasks.start(service, session, task)


@router.get("/sessions/{id}/tasks")
async def list_tasks(service: TheService, session: SessionId) -> list[Task]:
    """The unfinished tasks and the latest ended ones, oldest first."""
    return list((await tasks.ledger_of(service, session)).tasks)


@router.get("/sessions/{id}/tasks/{task}")
async def read_task(service: TheService, session: SessionId, task: TaskId) -> Task:
    return (await tasks.ledger_of(service, session)).task(task)


@router.delete("/sessions/{id}/tasks/{task}")
async def cancel_task(service: TheService, session: SessionId, task: TaskId) -> Task:
    """The session stays as it was, and the task's images are deleted. A task that has ended stays as it is."""
    return await tasks.cancel(service, session, task)


@router.post("/sessions/{id}/tasks/{task}/rollback")
async def roll_back_task(
    service: TheService,
    session: SessionId,
    task: TaskId,
    operation: Write,
    discard: Annotated[bool, Query(description="Also if that undoes later changes.")] = False,
) -> Session:
    """Restore the session as it was before its latest task."""
    return await tasks.roll_back(service, session, task, discard, operation)
