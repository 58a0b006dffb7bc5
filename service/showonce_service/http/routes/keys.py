from typing import Annotated

from fastapi import APIRouter, Depends, Path

from showonce.schemas import IssuedKey, Key, KeyRequest

from ..dependencies import TheService, may_administer

router = APIRouter(tags=["keys"], dependencies=[Depends(may_administer)])


@router.post("/keys", status_code=201)
async def issue_key(service: TheService, body: KeyRequest) -> IssuedKey:
    return await service.keys.issue(body)


@router.get("/keys")
async def list_keys(service: TheService) -> list[Key]:
    return await service.keys.all()


@router.delete("/keys/{id}", status_code=204)
async def revoke_key(service: TheService, id: Annotated[str, Path(max_length=64)]) -> None:
    """It stops working at once, on every replica."""
    await service.keys.revoke(id)
