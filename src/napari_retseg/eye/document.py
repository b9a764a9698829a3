"""The Eyes of one image layer or study, with their corrections, undo history and cache."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.prefetch_cache import PrefetchCache
from napari_retseg.eye.correction_store import Correction, CorrectionStore
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.eye import Eye

type Change = Callable[[Eye], Eye]
"""An edit: a function from the current Eye to the corrected one."""

UNDO_LIMIT = 200
_CACHED_EYE_COUNT = 4  # the displayed image, the previous one and the next two


@dataclass(frozen=True, eq=False)
class UndoStep[Key]:
    key: Key
    undo: Callable[[], object]
    redo: Callable[[], object]


@dataclass(frozen=True)
class Conflict[Key]:
    """Two writers changed the same pixels or part. The later value stands."""

    key: Key
    other: Correction
    """The other writer's entry in the history."""
    is_ours_later: bool


class EyeDocument[Key: Hashable]:
    """Every edit is committed to ``store`` before it is visible. Any thread may call any method.

    Parameters
    ----------
    load_eye
        Returns the Eye for a key, with the corrections that ``store`` holds for it.
    store
        Where corrections are committed.
    undo_limit
        The number of steps that can be undone.
    """

    def __init__(
        self,
        load_eye: Callable[[Key], Eye],
        store: CorrectionStore[Key],
        undo_limit: int = UNDO_LIMIT,
    ) -> None:
        self.store = store
        self._cache = PrefetchCache(load_eye, _CACHED_EYE_COUNT)
        self._edit_lock, self._cache_lock = threading.RLock(), threading.Lock()
        self._generation = 0  # incremented by invalidate, so that no commit caches a stale Eye
        self._undo_steps: deque[UndoStep[Key]] = deque(maxlen=undo_limit)
        self._redo_steps: deque[UndoStep[Key]] = deque(maxlen=undo_limit)
        self._committed_revisions: set[int] = set()
        self._checked_revisions: dict[Key, int] = {}
        self._conflicts: list[Conflict[Key]] = []

    def get_eye(self, key: Key) -> Eye:
        return self._cache.get(key)

    def get_cached_eyes(self) -> dict[Key, Eye]:
        return self._cache.get_loaded()

    def prefetch(
        self, keys: Iterable[Key], prepare: Callable[[Key, Eye], object] | None = None
    ) -> None:
        """Load ``keys`` in the background. ``prepare`` computes the parts that will be drawn."""
        self._cache.prefetch(keys, prepare)

    def invalidate(self, key: Key | None = None) -> None:
        """Load one Eye, or all, again on next use, because the predictions have changed."""
        with self._cache_lock:
            self._generation += 1
            if key is None:
                self._cache.clear()
            else:
                self._cache.discard(key)

    def correct(self, key: Key, change: Change) -> UndoStep[Key] | None:
        """Apply and commit ``change``. Returns its undo step, or None if it changed nothing."""
        with self._edit_lock:
            generation, before = self._generation, self.get_eye(key)
            after = change(before)
            if after.corrections == before.corrections:
                return None
            self._commit(key, before, after, generation)
            return self._push_change(key, before.corrections, after.corrections)

    def record_store_edit(self, key: Key, previous: Corrections) -> None:
        """Make undoable an edit that was made directly in the store, which held ``previous``."""
        with self._edit_lock:
            self.pull_corrections(key)
            if (current := self.store.load_corrections(key)) != previous:
                self._push_change(key, previous, current)

    def push_undo_step(self, step: UndoStep[Key]) -> None:
        """Record an edit, such as the verdict on an image whose Eye cannot be loaded."""
        with self._edit_lock:
            self._undo_steps.append(step)
            self._redo_steps.clear()

    def undo(self) -> Key:
        """Revert this document's last edit, and no other writer's. Returns the edited key."""
        with self._edit_lock:
            if not self._undo_steps:
                raise RetsegError("There is nothing to undo.")
            self._undo_steps[-1].undo()
            self._redo_steps.append(step := self._undo_steps.pop())
            return step.key

    def redo(self) -> Key:
        """Repeat the last undone edit. Returns the edited key."""
        with self._edit_lock:
            if not self._redo_steps:
                raise RetsegError("There is nothing to redo.")
            self._redo_steps[-1].redo()
            self._undo_steps.append(step := self._redo_steps.pop())
            return step.key

    def retract(self, step: UndoStep[Key]) -> None:
        """Undo ``step`` without offering it for redo, provided that it is the last edit."""
        with self._edit_lock:
            if self._undo_steps and self._undo_steps[-1] is step:
                self.undo()
                self._redo_steps.pop()

    def pull_corrections(self, key: Key) -> bool:
        """Apply other writers' edits to a cached Eye. Returns whether there were any."""
        with self._edit_lock:
            generation, eye = self._generation, self.get_cached_eyes().get(key)
            if eye is None:
                return False
            stored = self.store.load_corrections(key)
            self._cache_eye(key, eye.with_corrections(stored), generation)
            return stored != eye.corrections

    def find_overridden_edits(self, key: Key) -> None:
        """Queue a conflict for each of this document's edits that another writer has overridden."""
        with self._edit_lock:
            if key not in self._checked_revisions:
                return
            for entry in self.store.get_history(key, self._checked_revisions[key]):
                self._checked_revisions[key] = entry.revision
                is_foreign = entry.revision not in self._committed_revisions
                if is_foreign and entry.overrides in self._committed_revisions:
                    self._conflicts.append(Conflict(key, entry, is_ours_later=False))

    def pop_conflicts(self) -> list[Conflict[Key]]:
        """Return the conflicts found since the last call."""
        with self._edit_lock:
            conflicts, self._conflicts = self._conflicts, []
            return conflicts

    def _push_change(self, key: Key, old: Corrections, new: Corrections) -> UndoStep[Key]:
        step = UndoStep(
            key, partial(self._replay, key, new, old), partial(self._replay, key, old, new)
        )
        self.push_undo_step(step)
        return step

    def _replay(self, key: Key, old: Corrections, new: Corrections) -> None:
        """Commit the change from ``old`` to ``new``. The store merges it with later edits."""
        generation, eye = self._generation, self.get_eye(key)
        before = Corrections(old.packed, eye.corrections.revision)
        self._commit(key, eye.with_corrections(before), eye.with_corrections(new), generation)

    def _commit(self, key: Key, before: Eye, after: Eye, generation: int) -> None:
        try:
            commit = self.store.commit(key, before, after)
        except BaseException:
            self._cache.discard(key)  # the store may have kept the edit before it failed
            raise
        self._cache_eye(key, after.with_corrections(commit.corrections), generation)
        if commit.revisions:
            self._committed_revisions.update(commit.revisions)
            self._checked_revisions.setdefault(key, min(commit.revisions))
        self._conflicts += [
            Conflict(key, entry, is_ours_later=True)
            for entry in commit.conflicts
            if entry.revision not in self._committed_revisions
        ]

    def _cache_eye(self, key: Key, eye: Eye, generation: int) -> None:
        with self._cache_lock:
            if generation == self._generation:
                self._cache.put(key, eye)
            else:
                self._cache.discard(key)
