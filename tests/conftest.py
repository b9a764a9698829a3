import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that open a window in one process, or they would fight over the focus."""
    for item in items:
        if "qapp" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("windows"))


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets, laid out as in docs/results.md."""
    if not os.environ.get("RETSEG_DATA"):
        pytest.skip("RETSEG_DATA does not name the folder of public data sets")
    return Path(os.environ["RETSEG_DATA"])


@pytest.fixture(scope="session")
def retina():
    """A real photograph, 565 x 565 RGB. Read-only, so that no code can change its input."""
    import cv2
    from skimage.data import retina

    image = cv2.resize(retina(), (565, 565), interpolation=cv2.INTER_AREA)
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def network_result(retina):
    import napari_retseg as rs

    return rs.segment(retina)


@pytest.fixture
def folder(retina, tmp_path):
    """Three photographs of different sizes and formats, whose natural order is 1, 2, 10."""
    from PIL import Image

    directory = tmp_path / "cohort"
    directory.mkdir()
    Image.fromarray(retina).save(directory / "eye 1.TIF", compression="tiff_lzw")
    Image.fromarray(retina[:, ::-1]).resize((480, 480)).save(directory / "eye 2.png")
    Image.fromarray(retina[40:-40]).save(directory / "eye 10.JPG", quality=95)
    return directory


@pytest.fixture(autouse=True)
def unsaved_work_folder(tmp_path_factory, monkeypatch):
    """Keep what viewers save by themselves out of the real user's directory."""
    monkeypatch.setenv("RETSEG_UNSAVED", str(tmp_path_factory.mktemp("unsaved")))
