"""Where a batch's jobs run: on this machine's cores, or on a dask cluster."""

import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from typing import TYPE_CHECKING, Protocol

from napari_retseg.core import thread_pool
from napari_retseg.core.errors import RetsegError
from napari_retseg.study.cache_keys import get_release

if TYPE_CHECKING:
    from loky import ProcessPoolExecutor

WORKER_TIMEOUT_SECONDS = 20.0
"""Seconds for which a cluster may have no worker."""
MIN_JOBS_PER_PROCESS = 8
"""With fewer jobs for each worker, threads are used alone: a process takes seconds to start."""
_RESUME_HINT = "What was done is saved, and the same run resumes."


class NamedJob(Protocol):
    @property
    def name(self) -> str: ...


class Executor(ABC):
    window: int
    """The number of submitted jobs that keeps every worker busy."""

    @abstractmethod
    def start(self, job_count: int) -> None:
        """Prepare for about ``job_count`` jobs."""

    @abstractmethod
    def submit[J: NamedJob, T](self, function: Callable[[J], T], job: J) -> Future[T]: ...

    @abstractmethod
    def close(self) -> None:
        """Cancel the pending jobs and release the workers."""

    def wait_for_result[T](self, futures: Collection[Future[T]]) -> Future[T] | None:
        """Return a finished future, or None after a short timeout that lets the caller cancel."""
        completed = wait(futures, 0.5, FIRST_COMPLETED).done
        return next((future for future in futures if future in completed), None)


class Cores(Executor):
    """A thread for each worker.

    Measuring holds the GIL for much of its time, so in a long run every thread but one forwards
    its jobs to a dedicated process.
    """

    def __init__(self, workers: int | None) -> None:
        self._requested_workers, self._thread_count = workers, workers or thread_pool.count_cores()
        self.window = 2 * self._thread_count + 1
        self._threads = ThreadPoolExecutor(self._thread_count, "retseg-batch")
        self._processes: dict[int, ProcessPoolExecutor] = {}
        self._unstarted_process_count, self._is_single_job, self._lock = 0, False, threading.Lock()

    def start(self, job_count: int) -> None:
        self._is_single_job = (
            job_count == 1 and not self._requested_workers
        )  # it may use every core
        self._unstarted_process_count = max(
            min(self._thread_count, job_count // MIN_JOBS_PER_PROCESS) - 1 - len(self._processes), 0
        )

    def submit[J: NamedJob, T](self, function: Callable[[J], T], job: J) -> Future[T]:
        if self._is_single_job:
            return self._threads.submit(function, job)
        return self._threads.submit(self._run, function, job)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._unstarted_process_count = 0
            for process in self._processes.values():
                process.shutdown(kill_workers=True)
        self._threads.shutdown()

    def _run[J: NamedJob, T](self, function: Callable[[J], T], job: J) -> T:
        thread = threading.get_ident()
        with self._lock:
            if self._unstarted_process_count and thread not in self._processes:
                from loky import ProcessPoolExecutor

                self._unstarted_process_count -= 1
                self._processes[thread] = ProcessPoolExecutor(
                    1,
                    initializer=_initialise_worker,
                    initargs=(os.getpid(),),
                    env={"OMP_NUM_THREADS": "1"},
                )
            process = self._processes.get(thread)
            future = process and process.submit(_run_on_one_thread, function, job)
        try:
            return future.result() if future else _run_on_one_thread(function, job)
        except BrokenExecutor as error:
            raise RetsegError(
                f"The worker on {job.name} was killed, perhaps for lack of memory. "
                f"{_RESUME_HINT} Fewer workers need less memory."
            ) from error


def _initialise_worker(parent_pid: int) -> None:
    """Make a worker process ignore SIGINT, and exit when its parent does."""
    import psutil

    def exit_with_parent() -> None:
        try:
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_on_one_thread[J, T](function: Callable[[J], T], job: J) -> T:
    with thread_pool.limit_to_one_thread():
        return function(job)


class Cluster(Executor):
    def __init__(self, address: str, notify: Callable[[str], object]) -> None:
        from distributed import Client

        self._address, self._notify = address, notify
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RetsegError(f"Cannot reach a dask scheduler at {address}: {error}") from error
        self._executor = self._client.get_executor(pure=False)
        self._empty_since: float | None = None
        self.window = 64
        try:
            self._check_versions()
        except BaseException:
            self.close()
            raise

    def start(self, job_count: int) -> None:
        if job_count:
            self._check_workers()

    def submit[J: NamedJob, T](self, function: Callable[[J], T], job: J) -> Future[T]:
        if self._client.status != "running":
            raise self._make_connection_error()
        return self._executor.submit(_run_on_one_thread, function, job)

    def close(self) -> None:
        self._client.close()

    def wait_for_result[T](self, futures: Collection[Future[T]]) -> Future[T] | None:
        from distributed import KilledWorker

        future = super().wait_for_result(futures)
        if future is None:
            self._check_workers()
        elif future.cancelled():
            raise self._make_connection_error()
        elif isinstance(future.exception(), KilledWorker):
            raise RetsegError(f"Workers keep dying, perhaps for lack of memory. {_RESUME_HINT}")
        elif error := future.exception():  # a job's own errors are in its outcome
            raise RetsegError(f"The cluster at {self._address} failed: {error!r}. {_RESUME_HINT}")
        return future

    def _check_versions(self) -> None:
        """Workers that join later are checked by each job."""
        versions = self._client.run(version, "napari-retseg", on_error="return")
        for worker, worker_version in versions.items():
            if worker_version != get_release():
                description = (
                    f"version {worker_version}" if isinstance(worker_version, str) else "no version"
                )
                raise RetsegError(
                    f"The worker {worker} has {description} of napari-retseg, and this machine has "
                    f"{get_release()}. Install the same one on both."
                )

    def _check_workers(self) -> None:
        if self._client.status != "running":
            raise self._make_connection_error()
        try:
            count = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise self._make_connection_error() from error
        self.window = max(64, 2 * count)
        if count:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            self._notify(
                f"The cluster has no workers. Waiting {WORKER_TIMEOUT_SECONDS:.0f} seconds for one."
            )
        elif time.monotonic() - self._empty_since > WORKER_TIMEOUT_SECONDS:
            raise RetsegError(
                f"The cluster at {self._address} has no workers. Start some with "
                f"'dask worker {self._address}'. {_RESUME_HINT}"
            )

    def _make_connection_error(self) -> RetsegError:
        return RetsegError(f"Lost the dask scheduler at {self._address}. {_RESUME_HINT}")
