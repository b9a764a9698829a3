import pytest
from study.fakes import FakeNetworks, ThresholdMethod, make_image, save_image, score_calls

import napari_retseg as rs
from napari_retseg.eye.networks import use_networks


@pytest.fixture
def anatomy():
    """Inject fake anatomy networks, and return the number of calls of each."""
    with use_networks(FakeNetworks()) as networks:
        yield networks.call_counts


@pytest.fixture
def cohort(tmp_path):
    for number, name in enumerate("abc"):
        save_image(tmp_path / f"work/cohort/{name}.png", make_image(number))
    return tmp_path / "work/cohort"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "work/results"


@pytest.fixture
def run(cohort, out, anatomy):
    """A quick batch, by default of ``cohort`` into ``out`` with measuring."""
    score_calls.clear()

    def run(inputs=cohort, output=out, level=1.0, settings=None, **options):
        settings = rs.BatchSettings(**{"measure": True, "workers": 1} | (settings or {}))
        return rs.segment_files(
            inputs, output, ThresholdMethod(level=level), settings=settings, **options
        )

    return run
