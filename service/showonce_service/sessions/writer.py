"""Changes sessions: read, edit in memory, compare-and-set, and again if another replica came first."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

from showonce.errors import KeyReused, LimitExceeded, Overloaded

from ..codec import pack_tensors
from ..models import Models
from ..settings import Settings
from ..stores import STAMP, Records, Store
from .diagnostics import weights_and_scores
from .draft import Draft, Outcome, Shot
from .reader import Reader, touched_now
from .records import (
    IMAGE_PREFIX,
    NOTES,
    PROFILE,
    STATE,
    TOUCHED,
    WEIGHTS,
    Profile,
    Stored,
    damage_reported,
    no_session,
    now,
)

# How many commits an operation is remembered for. Each commit takes a slot of a ring, and evicts what was there.
REMEMBERED_COMMITS = 4096
COMMITS = "commits"
# A replica that lost a race claims the next turn, or a busy one could win for ever. It is only a courtesy.
TURN = "turn"
NOBODY = b""
TURN_SECONDS = 2
GIVE_UP_SECONDS = 60


@dataclass(frozen=True)
class Operation:
    """Names a write, so that it applies once however often it is sent, by a client or by a reconnect."""

    idempotency_key: str | None = None
    request: bytes = b""  # a digest of what was asked
    _fallback: str = field(default_factory=secrets.token_hex)

    @property
    def id(self) -> str:
        return blake2b((self.idempotency_key or self._fallback).encode(), digest_size=8).hexdigest()

    @property
    def record(self) -> str:
        return f"op:{self.id}"

    def about(self, *parts: object) -> "Operation":
        return Operation(self.idempotency_key, blake2b(repr(parts).encode()).digest(), self._fallback)

    def seal(self, profile: Profile) -> str:
        """The request's digest as it may be stored: salted, like the images' own."""
        return blake2b(self.request, key=bytes.fromhex(profile.epoch), digest_size=8).hexdigest()

    def require_same(self, seal: str, profile: Profile) -> None:
        if seal != self.seal(profile):
            raise KeyReused("This Idempotency-Key was used for another request. Send a new one with each.")


class Applied(Stored):
    seal: str
    outcome: Outcome


@dataclass(frozen=True)
class Birth:
    """How to make the session if there is none."""

    profile: Profile
    admit: Callable[[], Awaitable[None]]  # raises if there is no room for another session


@dataclass(frozen=True, eq=False)
class Edit:
    operation: Operation
    apply: Callable[[Draft], Outcome | None]  # runs on a thread, and perhaps several times
    keys: Sequence[str] | None = ()  # the index entries it needs; None for all
    birth: Birth | None = None
    shot: Shot | None = None  # a plain learn: it is scored, and may share its commit with others


Results = dict[Edit, Outcome | Exception]


class Writer:
    def __init__(self, settings: Settings, store: Store, models: Models, reader: Reader) -> None:
        self._settings, self._store, self._models, self._reader = settings, store, models, reader
        self._waiting: dict[str, deque[tuple[Edit, asyncio.Future[tuple[Profile, Outcome]]]]] = {}
        self._draining: set[asyncio.Task[None]] = set()
        self._claim = secrets.token_bytes(8)
        self._births = asyncio.Lock()  # so that counting the sessions and adding one are a single step
        self._solvers = asyncio.Semaphore(2 * models.cores)  # each holds a few copies of a state

    async def apply(self, session_id: str, edit: Edit) -> tuple[Profile, Outcome]:
        """The edit's outcome, and the session after its commit."""
        future: asyncio.Future[tuple[Profile, Outcome]] = asyncio.get_running_loop().create_future()
        if session_id not in self._waiting:
            self._waiting[session_id] = deque()
            drain = asyncio.create_task(self._drain(session_id))
            self._draining.add(drain)
            drain.add_done_callback(self._draining.discard)
        self._waiting[session_id].append((edit, future))
        return await asyncio.shield(future)

    async def has_applied(self, session_id: str, operation: Operation) -> bool:
        return operation.record in await self._store.read("sessions", session_id, [operation.record])

    async def _drain(self, session_id: str) -> None:
        waiting = self._waiting[session_id]
        while waiting:
            async with self._solvers:
                batch = [waiting.popleft()]
                while waiting and batch[0][0].shot and waiting[0][0].shot:
                    batch.append(waiting.popleft())
                try:
                    profile, results = await self._commit(session_id, [edit for edit, _ in batch])
                except Exception as error:
                    results = {edit: error for edit, _ in batch}
            for edit, future in batch:
                result = results[edit]
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result((profile, result))
        del self._waiting[session_id]

    async def _commit(self, session_id: str, edits: Sequence[Edit]) -> tuple[Profile, Results]:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            turn = await self._await_turn(session_id)
            if done := await self._attempt(session_id, edits, turn):
                return done
            if (await self._store.read("sessions", session_id, [TURN])).get(TURN) in (None, NOBODY, turn.get(TURN)):
                await self._store.annotate("sessions", session_id, TURN, self._claim)
        raise Overloaded("Other replicas keep changing this session. Nothing was applied; try again.")

    async def _await_turn(self, session_id: str) -> Records:
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            records = await self._store.read("sessions", session_id, [TURN, COMMITS])
            if records.get(TURN) in (None, NOBODY, self._claim) or time.monotonic() > deadline:
                return records
            await asyncio.sleep(0.005)

    async def _attempt(self, session_id: str, edits: Sequence[Edit], turn: Records) -> tuple[Profile, Results] | None:
        commits = int(turn.get(COMMITS, 0))
        slot = f"slot:{commits % REMEMBERED_COMMITS}"
        wanted = [PROFILE, STATE, NOTES, slot, *(edit.operation.record for edit in edits)]
        wanted += [IMAGE_PREFIX + key for edit in edits for key in edit.keys or ()]
        records = await self._store.read("sessions", session_id, None if edits[0].keys is None else wanted)
        if records.get(STAMP) != turn.get(STAMP):
            return None

        birth = None if records else next((edit.birth for edit in edits if edit.birth), None)
        if records:
            before = await self._reader.draft(session_id, records)
        elif birth:
            learner = await self._models.learner(birth.profile.model)
            before = Draft(learner, birth.profile, learner.start())
        else:
            raise no_session(session_id)
        with damage_reported(session_id):
            profile, results, changes = await asyncio.to_thread(self._edit, before, edits, records)
        if not changes:
            if turn.get(TURN):
                await self._store.annotate("sessions", session_id, TURN, NOBODY)
            return profile, results

        remembered = [edit.operation.record for edit in edits if edit.operation.record in changes]
        changes |= dict.fromkeys(records.get(slot, b"").decode().split())
        changes |= {
            slot: " ".join(remembered).encode(),
            COMMITS: b"%d" % (commits + 1),
            TOUCHED: touched_now(),
        }
        if TURN in turn:  # ours, or one that was waited out
            changes[TURN] = None
        if birth is None:
            committed = await self._store.commit("sessions", session_id, records[STAMP], changes)
        else:
            async with self._births:
                await birth.admit()
                committed = await self._store.commit("sessions", session_id, None, changes)
        return (profile, results) if committed else None

    def _edit(
        self, before: Draft, edits: Sequence[Edit], records: Records
    ) -> tuple[Profile, Results, dict[str, bytes | None]]:
        """An edit that fails leaves no mark on the draft, and does not harm the others."""
        draft = before
        results: Results = {}
        applied: dict[str, Applied] = {}
        lessons = []
        for edit in edits:
            record = edit.operation.record
            try:
                if record in records or record in applied:
                    earlier = applied.get(record) or Applied.unpacked(records[record])
                    edit.operation.require_same(earlier.seal, draft.profile)
                    results[edit] = earlier.outcome
                    continue
                edited = draft.copy()
                outcome = edit.apply(edited) or Outcome()
                self._require_room(edited.profile, draft.profile)
            except Exception as error:
                results[edit] = error
                continue
            changed = edited.state is not draft.state or edited.profile != draft.profile
            if changed:
                edited.profile.version += 1
                edited.profile.updated = now()
            if changed or edit.operation.idempotency_key or not records:
                applied[record] = Applied(seal=edit.operation.seal(edited.profile), outcome=outcome)
            if edit.shot:
                lessons.append((edit.shot, outcome))
            draft, results[edit] = edited, outcome
        if not applied:
            return draft.profile, results, {}
        changes = _changes(before if records else None, draft, lessons)
        return draft.profile, results, changes | {record: each.packed() for record, each in applied.items()}

    def _require_room(self, after: Profile, before: Profile) -> None:
        if len(after.labels) > max(self._settings.max_classes, len(before.labels)):
            what = f"The session would have {len(after.labels):,} classes"
            raise LimitExceeded(self._settings.past_limit("max_classes", what))


def _changes(before: Draft | None, after: Draft, lessons: Sequence[tuple[Shot, Outcome]]) -> dict[str, bytes | None]:
    old = before.entries if before else {}
    changes: dict[str, bytes | None] = {IMAGE_PREFIX + key: None for key in old.keys() - after.entries.keys()}
    changes |= {IMAGE_PREFIX + key: entry.packed() for key, entry in after.entries.items() if old.get(key) != entry}
    if before is None or after.state is not before.state:
        changes[STATE] = pack_tensors(after.state)
        changes[WEIGHTS] = pack_tensors(weights_and_scores(after, lessons)) if after.profile.labels else None
        after.profile.revision = after.learner.revision
    return changes | {PROFILE: after.profile.packed(), NOTES: after.notes.packed()}
