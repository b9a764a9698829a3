"""What a batch writes, and how it runs."""

from dataclasses import dataclass

from napari_retseg.core.settings import Settings, declare_setting
from napari_retseg.core.units import PIXEL_SIZES, check_pixel_size


@dataclass(frozen=True)
class RunSettings(Settings):
    """What segmenting and measuring a batch have in common."""

    pixel_size: float | None = declare_setting(
        None,
        "Micrometres per pixel, for measuring. By default, DICOM and OME files give their own.",
        range=PIXEL_SIZES,
    )
    recursive: bool = declare_setting(False, "Search subdirectories too.")
    workers: int | None = declare_setting(
        None, "How many files to work on at once. By default, one for each core.", range=(1, 1024)
    )
    measure_rejects: bool = declare_setting(
        False, "Give numbers even for photographs whose quality is graded 'reject'."
    )

    def __post_init__(self) -> None:
        if self.pixel_size is not None:
            check_pixel_size(self.pixel_size)
        super().__post_init__()


@dataclass(frozen=True)
class BatchSettings(RunSettings):
    """What is saved besides the masks."""

    scores: bool = declare_setting(False, "Also save each score, as a float32 TIFF.")
    overlays: bool = declare_setting(False, "Also save each photograph with its vessels tinted.")
    measure: bool = declare_setting(
        False, "Also find arteries, veins, disc, fovea and quality, and measure the vessels."
    )
