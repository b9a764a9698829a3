"""Studies and batches at a cohort's size, made from DRIVE's test photographs. Linux only."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from benchmarks.timing import time_once
from napari_retseg.study.archive import hash_bytes
from training.datasets import list_cases

RETSEG = [sys.executable, "-c", "from napari_retseg.cli import app; app()"]
MEASURE = rs.BatchSettings(measure=True)


@contextmanager
def make_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary)


def link_cohort(root: Path, count: int) -> Path:
    directory = root / f"{count} photographs"
    directory.mkdir()
    for number, case in zip(range(count), cycle(list_cases("DRIVE", "test"))):
        (directory / f"{number}.tif").symlink_to(case.path.absolute())
    return directory


def grow_study(root: Path, count: int, with_files: bool) -> rs.Study:
    """A study of one measured photograph, whose record and row are then copied ``count`` times.

    ``with_files`` gives each copy a JPEG of its own content, a mask and a table of segments.
    """
    (photographs := root / "cohort").mkdir(parents=True)
    Image.fromarray(list_cases("DRIVE", "test")[0].image).save(
        jpeg := BytesIO(), "JPEG", quality=90
    )
    (photographs / "1.jpg").write_bytes(jpeg.getvalue())
    rs.segment_files(photographs, root / "results", settings=MEASURE)
    study = rs.open_study(root / "results")
    with study.store.begin_write() as stored:
        first, row = stored.get_record(1), stored.get_row(1)
        for number in range(2, count + 1):
            file, name = photographs / f"{number}.jpg", str(number)
            content = (jpeg.getvalue() if with_files else b"") + name.encode()
            record = replace(first, number=number, name=name, content=hash_bytes(content))
            record.file, record.relative = str(file), f"../cohort/{file.name}"
            stored.set_record(record)
            cells = {kind: record.get_output_path(kind) for kind in record.requested_outputs}
            cells |= {
                "number": number,
                "file": str(file),
                "content": f"sha256:{record.content[:16]}",
            }
            stored.set_row(number, row | cells)
            if with_files:
                file.write_bytes(content)
                for kind in record.requested_outputs:
                    os.link(
                        study.folder / first.get_output_path(kind),
                        study.folder / record.get_output_path(kind),
                    )
    study.write_table()
    return study


def format_time(function: Callable[[], object]) -> str:
    cpu = time.process_time()
    return f"{time_once(function):.2f} s ({time.process_time() - cpu:.2f} s of CPU)"


def opening() -> Iterator[str]:
    with make_temporary_directory() as root:
        study = grow_study(root, 100_000, with_files=False)
        eye = study.eye(1)
        corrected = eye.corrected(disc=(eye.disc.row + 2, eye.disc.column, eye.disc.radius))
        rows = [
            ["`rs.open_study(...).table`", format_time(lambda: rs.open_study(study.folder).table)],
            ["Loading one Eye", format_time(lambda: study.eye(1).classes)],
            ["Storing a correction", format_time(lambda: study.save_corrections(1, corrected))],
            [
                "Measuring it, and updating `results.csv`",
                format_time(lambda: study.save(1, corrected)),
            ],
        ]
        yield format_table(
            "", ["A study of {:,} rows and {} columns".format(*study.table.shape), ""], rows
        )


def resuming() -> Iterator[str]:
    with make_temporary_directory() as root:
        study = grow_study(root / "here", 10_000, with_files=True)
        time.sleep(2)  # a file newer than this is always read

        def resume(location: Path) -> None:
            report = rs.segment_files(location / "cohort", location / "results", settings=MEASURE)
            assert str(report) == "10000 ok" and len(rs.open_study(location / "results")) == 10_000

        batch_revision = study.get_batch_revision()
        rows = [
            [when, format_time(lambda: resume(root / "here"))]
            for when in ("Reading every file", "Again")
        ]
        assert study.get_batch_revision() == batch_revision, "something was done again"
        shutil.move(root / "here", root / "there")
        rows.append(["After it was moved", format_time(lambda: resume(root / "there"))])
    yield format_table("", ["Resuming 10,000 finished photographs", ""], rows)


class CommandCost(NamedTuple):
    """What a command and its worker processes used."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def time_segment_command(
    inputs: Path, output_directory: Path, core_count: int | None = None, source: Path | None = None
) -> CommandCost:
    """Run ``retseg segment --measure``, with the package in ``source`` if that is given."""
    command = [*RETSEG, "segment", inputs, "--output", output_directory, "--measure"]
    affinity = sorted(os.sched_getaffinity(0))[:core_count]
    start, peak_bytes = time.perf_counter(), 0
    cpu_seconds: dict[int, float] = {}
    with psutil.Popen(
        command,
        preexec_fn=lambda: os.sched_setaffinity(0, affinity),
        env=os.environ | ({"PYTHONPATH": str(source)} if source else {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                processes = [run, *run.children(recursive=True)]
                cpu_seconds |= {p.pid: sum(p.cpu_times()[:2]) for p in processes}
                peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in processes))
            with suppress(psutil.TimeoutExpired):
                run.wait(0.2)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return CommandCost(time.perf_counter() - start, sum(cpu_seconds.values()), peak_bytes / 2**20)


def cores() -> Iterator[str]:
    with make_temporary_directory() as root:
        directories = {count: link_cohort(root, count) for count in (40, 200)}
        time_segment_command(link_cohort(root, 2), root / "warm", 2)
        runs = {
            (count, cores): time_segment_command(
                directories[count], root / f"{count} on {cores}", cores
            )
            for count, cores in [(200, 1), (200, 2), (40, 2)]
        }
    rows = [
        [*key, f"{seconds:.1f} s", f"{peak:.0f} MB"] for key, (seconds, _, peak) in runs.items()
    ]
    yield format_table("", ["Photographs", "Cores", "Time, with starting", "Peak memory"], rows)
    yield f"Two cores are **{runs[200, 1][0] / runs[200, 2][0]:.2f}x** as fast as one."


def kills() -> Iterator[str]:
    """Each kill falls within the start of a run and its first few photographs."""
    with make_temporary_directory() as root:
        directory, rng, counts = link_cohort(root, 60), random.Random(0), []

        def run_command(inputs: Path, output: str, timeout: float | None = None) -> None:
            command = [*RETSEG, "segment", inputs, "--output", root / output, "--measure"]
            subprocess.run(command, capture_output=True, check=True, timeout=timeout)

        start = time_once(lambda: run_command(link_cohort(root, 2), "two"))
        for _ in range(12):
            with suppress(subprocess.TimeoutExpired):
                run_command(directory, "killed", timeout=start * rng.uniform(0.6, 1.3))
            counts.append(len(list(root.glob("killed/masks/*.png"))))
        run_command(directory, "killed")
        run_command(directory, "clean")
        killed, clean = (
            {
                p.relative_to(root / name): p.read_bytes()
                for p in (root / name).rglob("*.*")
                if p.suffix != ".sqlite"
            }
            for name in ("killed", "clean")
        )
    verdict = "identical to" if killed == clean else "DIFFERENT from"
    yield (
        f"After 12 kills, at {counts[0]} to {counts[-1]} of 60 masks, the files were {verdict} "
        "those of an unbroken run."
    )


def viewing() -> Iterator[str]:
    import napari

    with make_temporary_directory() as root:
        directory, viewer = link_cohort(root, 10_000), napari.Viewer()
        viewer.open(next(directory.iterdir()), plugin="napari-retseg")
        seconds = time_once(
            lambda: (viewer.open(directory, plugin="napari-retseg"), viewer.screenshot())
        )
        viewer.close()
    yield f"A directory of 10,000 photographs shows its first in napari after {seconds:.1f} s."


if __name__ == "__main__":
    publish_tables("cohorts", opening, resuming, cores, kills, viewing)
