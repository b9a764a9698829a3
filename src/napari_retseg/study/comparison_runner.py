"""Make the comparisons that a study lacks, and store their results."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice

from napari_retseg.core.errors import RetsegError
from napari_retseg.study.archive import Archive
from napari_retseg.study.cohort_state import CohortState, Person, load_changed_persons
from napari_retseg.study.comparison_job import ComparisonJob, ComparisonOutcome, run_comparison_job
from napari_retseg.study.comparisons import compute_image_digest, save_comparison
from napari_retseg.study.database import Store
from napari_retseg.study.executors import Executor
from napari_retseg.study.stored_eye import read_job

_CHECKPOINT = "comparisons checkpoint"


def update_comparisons(
    store: Store,
    archive: Archive,
    executor: Executor | None,
    progress: Callable[[int, int], None] | None,
    warn: Callable[[str], object],
    numbers: Collection[int] | None = None,
) -> RetsegError | None:
    """Make the missing comparisons. Each person's are stored as they finish.

    Parameters
    ----------
    store : Store
    archive : Archive
    executor : Executor or None
        With None, the comparisons run in this thread.
    progress : callable or None
        Called with (done, total) persons.
    warn : callable
        Called with a message if some images could not be compared.
    numbers : collection of int, optional
        Compare only the persons of these images.

    Returns
    -------
    RetsegError or None
        What prevents the study from having an eye table: ambiguous columns or visits.
    """
    try:
        with store.begin_read() as stored:
            if numbers is None:
                state = load_changed_persons(stored, stored.get_entry(_CHECKPOINT))
            else:
                state = CohortState(stored, numbers)
            checkpoint = [state.layout_digest, stored.get_last_change()]
    except RetsegError as error:
        return error
    persons, order_error = [p for p in state.persons if not p.is_complete], state.order_error
    del state  # its table is large
    jobs = filter(None, (_plan_job(store, archive, person) for person in persons))
    outcomes = (
        _run_jobs(jobs, len(persons), executor) if executor else map(run_comparison_job, jobs)
    )
    done, errors = 0, []
    for outcome in outcomes:
        if outcome:
            _save_outcome(store, outcome)
            done += 1
            errors += [outcome.error] if outcome.error else []
        if progress:
            progress(done, len(persons))
    if errors:
        warn(f"Some images of {len(errors)} persons could not be compared: {errors[0]}")
    elif numbers is None and done == len(persons):
        with store.begin_write() as stored:
            stored.set_entry(_CHECKPOINT, checkpoint)
    return order_error


def _run_jobs(
    jobs: Iterator[ComparisonJob], job_count: int, executor: Executor
) -> Iterator[ComparisonOutcome | None]:
    """Yield each outcome, and None after each wait that times out, so that the caller can stop."""
    executor.start(job_count)
    running: set[Future[ComparisonOutcome]] = set()
    while True:
        for job in islice(jobs, max(executor.window - len(running), 0)):
            running.add(executor.submit(run_comparison_job, job))
        if not running:
            return
        future = executor.wait_for_result(running)
        running -= {future}
        yield future.result() if future else None


def _plan_job(store: Store, archive: Archive, person: Person) -> ComparisonJob | None:
    """Return the person's job, or None if an image has changed since ``person`` was loaded."""
    with suppress(RetsegError):  # a mask file was edited and cannot be imported
        images = {number: read_job(store, number, archive) for number in person.digests}
        with store.begin_read() as stored:
            digests = {number: compute_image_digest(stored, number) for number in person.digests}
        if digests == person.digests:
            name = f"the images of person {person.name}"
            return ComparisonJob(name, person.members, person.links, person.digests, images)
    return None


def _save_outcome(store: Store, outcome: ComparisonOutcome) -> None:
    """Store the results. One that a correction has outdated meanwhile will never be loaded."""
    if outcome.results:
        with store.begin_write() as stored:
            for pair, (comparison, vessels) in outcome.results.items():
                save_comparison(stored, pair, comparison, vessels)
