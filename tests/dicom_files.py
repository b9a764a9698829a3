from io import BytesIO

from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

PATIENT = "Placeholder^Patient"


def write_dicom(path, pixels, photometric):
    """An ophthalmic photograph with pixels of 12.5 micrometres. YBR is JPEG-compressed."""
    tags = Dataset()
    tags.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    tags.PatientName, tags.PixelSpacing = PATIENT, [0.0125, 0.0125]
    compressed = photometric.startswith("YBR")
    tags.set_pixel_data(pixels, "RGB" if compressed else photometric, 8)
    if compressed:
        jpeg = BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=98, subsampling=1)
        tags.PixelData, tags.PhotometricInterpretation = encapsulate([jpeg.getvalue()]), photometric
        tags["PixelData"].VR, tags.file_meta.TransferSyntaxUID = "OB", uid.JPEGBaseline8Bit
    tags.save_as(path, enforce_file_format=True)


def make_photograph_tags(pixels, bits=8, **more):
    """An uncompressed ophthalmic photograph, (H, W), (H, W, 3) or (N, H, W, 3)."""
    tags = Dataset()
    tags.SOPClassUID, tags.Modality = uid.OphthalmicPhotography8BitImageStorage, "OP"
    tags.set_pixel_data(pixels, "RGB" if pixels.ndim > 2 else "MONOCHROME2", bits)
    tags.update(more)
    return tags


def compress(tags, frames, syntax, photometric):
    """Replace the pixels by frames that are already encoded."""
    tags.PixelData, tags.PhotometricInterpretation = encapsulate(frames, 3), photometric
    tags["PixelData"].VR, tags.file_meta.TransferSyntaxUID = "OB", syntax
    return tags
