"""Write every table of a study that is out of date."""

from napari_retseg.study.archive import Archive
from napari_retseg.study.database import Store
from napari_retseg.study.eye_outputs import write_eye_outputs
from napari_retseg.study.regions_table import write_regions
from napari_retseg.study.results_table import write_results


def write_tables(store: Store, archive: Archive) -> None:
    """``results.csv`` is last, since a study is repaired on opening only if that one is behind."""
    write_regions(store, archive)
    write_eye_outputs(store, archive)
    write_results(store, archive)
