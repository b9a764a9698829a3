import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.build import build_wheel

CHECK = """
import sys, npe2, skimage.data, napari_retseg as rs
assert rs.__file__.startswith(sys.argv[1]), rs.__file__
manifest = npe2.PluginManifest.from_distribution("napari-retseg")
assert str(manifest._source_file).startswith(sys.argv[1])
manifest.validate_imports()
for method in "network", "svm", "level-set":
    assert 0.03 < rs.segment(skimage.data.retina()[::3, ::3], method).mask.mean() < 0.2
assert rs.analyse(skimage.data.retina()[::2, ::2]).summary["major_width"] > 0
"""


def test_the_wheel_is_a_whole_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", CHECK, site], cwd=tmp_path, env=environment, check=True)
    (metadata,) = site.glob("*.dist-info/METADATA")
    description = metadata.read_text("utf-8").partition("\n\n")[2]
    assert "# napari-retseg" in description and not re.search(r"\]\((?!https:)", description)
