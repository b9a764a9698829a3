"""What depends on how the package is installed, and on what a process has loaded."""

import inspect
import os
import subprocess
import sys

import napari_retseg as rs

LATE_BLAS = """
from threadpoolctl import threadpool_info, threadpool_limits
from napari_retseg.core.thread_pool import limit_to_one_thread

def threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

with limit_to_one_thread():
    import scipy.linalg
    with limit_to_one_thread():
        assert set(threads()) <= {1}, threads()
with threadpool_limits(2):
    before = threads()
    with limit_to_one_thread():
        assert set(threads()) <= {1}, threads()
    assert threads() == before
"""
NO_CACHE = """
from napari_retseg.core.jit import compile_kernel

@compile_kernel(fastmath=True)
def double(x):
    return 2 * x

assert double(21) == 42
"""


def test_a_blas_that_is_loaded_later_is_limited_and_restored():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", LATE_BLAS], check=True, env=environment)


def test_kernels_run_where_numba_has_nowhere_to_cache():
    # Code with no file has no directory for a cache, as in a read-only installation and home.
    subprocess.run([sys.executable, "-c", NO_CACHE], check=True)


def test_public_signatures_can_be_inspected():
    """dask and joblib do so, which evaluates annotations whose types are not imported yet."""
    public = [getattr(rs, name) for name in rs.__all__]
    members = [each for kind in public if inspect.isclass(kind) for each in vars(kind).values()]
    assert all(inspect.signature(each) for each in public + members if inspect.isfunction(each))
