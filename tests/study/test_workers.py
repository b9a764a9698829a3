"""Worker processes and clusters. Every cluster here is on this machine's loopback address."""

import os
import socket
import subprocess
import sys

import pytest
from distributed import LocalCluster
from study.fakes import read_output_files

import napari_retseg as rs
from napari_retseg.study import executors

LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "threads_per_worker": 1,
    "processes": False,
    "protocol": "tcp",
}
UNMEASURED = {"measure": False}

NETWORK_GUARD = """
import os, sys

def exit_on_network_use(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(3)

sys.addaudithook(exit_on_network_use)
"""
# An unguarded script, as users write them, which a worker process must not run again.
RUN_WITH_A_PROCESS = """
import psutil
import napari_retseg as rs
from napari_retseg.study import executors

executors.MIN_JOBS_PER_PROCESS, children = 1, set()
settings = rs.BatchSettings(measure=True, workers=2)
watch = lambda done, total: children.update(psutil.Process().children())
report = rs.segment_files(*sys.argv[1:], settings=settings, progress=watch)
print(report, bool(children))
"""


def run_isolated(code, directory, *arguments):
    """Run ``code`` with an empty home directory. Returns the process and the files left there."""
    (home := directory / "home").mkdir(parents=True)
    names = ["HOME", "USERPROFILE", "LOCALAPPDATA", "APPDATA", "TMPDIR", "TEMP", "TMP"]
    inherited = os.environ.keys() & {"PATH", "PYTHONPATH", "SYSTEMROOT"}
    environment = {key: os.environ[key] for key in inherited} | dict.fromkeys(names, str(home))
    (script := directory / "script.py").write_text(NETWORK_GUARD + code)
    command = [sys.executable, script, *arguments]
    process = subprocess.run(command, env=environment, cwd=home, stdout=subprocess.PIPE)
    return process, list(home.rglob("*"))


def test_a_run_and_its_workers_leave_nothing_outside_the_results(folder, tmp_path):
    """By default onnxruntime keeps a device id and a queue of events in the user's cache."""
    (folder / "eye 1.TIF").unlink()
    (folder / "eye 2 again.png").write_bytes((folder / "eye 2.png").read_bytes())
    before = read_output_files(folder)
    process, files = run_isolated(RUN_WITH_A_PROCESS, tmp_path, folder, tmp_path / "out")
    assert process.returncode == 0 and process.stdout.split() == [b"3", b"ok", b"True"]
    assert not files and read_output_files(folder) == before
    table = rs.open_study(tmp_path / "out").table
    assert table.groupby("content").total_length.nunique().max() == 1  # in either process


def test_the_privacy_check_detects_a_connection_and_a_cached_file(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.socket().connect({server.getsockname()})"
        assert run_isolated(connect, tmp_path / "connects")[0].returncode == 3
    write = "import platformdirs; platformdirs.user_cache_path('device', ensure_exists=True)"
    assert run_isolated(write, tmp_path / "writes")[1]


def test_a_cluster_with_no_workers_says_so(run, monkeypatch):
    monkeypatch.setattr(executors, "WORKER_TIMEOUT_SECONDS", 0.1)
    messages = []
    with (
        LocalCluster(n_workers=0, **LOCAL) as cluster,
        pytest.raises(rs.RetsegError, match="Start"),
    ):
        run(scheduler=cluster.scheduler_address, say=messages.append)
    assert "no workers" in messages[0]


def test_workers_of_another_version_are_refused(run, out, monkeypatch):
    monkeypatch.setattr(executors, "get_release", lambda: "99")
    with (
        LocalCluster(n_workers=1, **LOCAL) as cluster,
        pytest.raises(rs.RetsegError, match="has 99"),
    ):
        run(scheduler=cluster.scheduler_address)
    assert not out.exists()


def test_a_lost_scheduler_stops_the_run_and_fails_no_photograph(run, out, monkeypatch):
    monkeypatch.setattr(executors.Cluster, "window", property(lambda _: 1, lambda *_: None), False)
    with LocalCluster(n_workers=1, **LOCAL) as cluster:

        def progress(completed, total):
            if completed == 1:
                cluster.close()

        with pytest.raises(rs.RetsegError, match="Lost the dask scheduler"):
            run(scheduler=cluster.scheduler_address, progress=progress, settings=UNMEASURED)
    table = rs.open_study(out).table
    assert table.status[0] == "ok" and "to resume" in table.reason[1]
    assert str(run(settings=UNMEASURED)) == "3 ok"
