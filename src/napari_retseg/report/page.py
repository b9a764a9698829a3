"""Writing a study's report."""

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import jinja2

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.io.image_info import PathLike
from napari_retseg.report.cohort import find_group_column
from napari_retseg.report.content import ReportOptions, build_content
from napari_retseg.study.study import Study, open_study

REPORT = "report.html"


def write_report(
    results: PathLike | Study,
    output: PathLike | None = None,
    *,
    metadata: PathLike | None = None,
    by: str | None = None,
    reference: str | None = None,
    pictures: bool = True,
    identifiable: bool = False,
    progress: Callable[[int, int], None] | None = None,
    warn: Callable[[str], object] | None = None,
) -> Path:
    """Describe a study in one self-contained HTML page.

    By default the page can be shared: it has no path, file name, grader's name or pixel of a
    photograph, and no text from the metadata but the group labels and the names of columns.

    Parameters
    ----------
    results
        A results directory, or a study that is open.
    output
        By default, it is ``report.html`` in that directory.
    metadata
        A table about the photographs. It is added to the study's metadata.
    by
        The column to group by. By default, it is ``group`` if there is one.
    reference
        The group that the others are compared with. By default, it is one named like ``control``,
        or else the first.
    pictures
        Whether to show diagrams of some eyes. A vessel tree can identify a person.
    identifiable
        Whether to show file names, reasons for exclusion, and overlays on the photographs.
    progress
        Called with (done, total) while images are measured again, as corrected ones may be.
    warn
        Called with each warning, and with each detail that the page withholds. By default, the
        messages about ``metadata`` are logged.

    Returns
    -------
    Path
        The page.

    Raises
    ------
    RetsegError
        If an argument or the metadata is invalid, or the page cannot be written.
    """
    study = results if isinstance(results, Study) else open_study(results)
    target = study.folder / REPORT if output is None else Path(output).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise RetsegError(f"The report is a web page, so {target.name} must end in .html.")
    # This imports any columns added to results.csv. A read-only study is reported as it is.
    with suppress(RetsegError):
        study.write_table()
    for note in study.set_metadata(metadata) if metadata else []:
        (warn or logging.getLogger("napari_retseg").warning)(note)
    options = ReportOptions(
        find_group_column(by, study.metadata_columns), reference, pictures, identifiable
    )
    study.refresh(progress=progress)
    template = jinja2.Template(
        (files(__package__) / "page.html").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = template.render(build_content(study, options, warn or (lambda message: None)))
    try:
        with write_atomically(target) as file:
            file.write(page.encode("utf-8", "replace"))
    except OSError as error:
        raise RetsegError(
            f"Cannot write the report to {target}: {error.strerror or error}. "
            "Any earlier report is unchanged."
        ) from error
    return target
