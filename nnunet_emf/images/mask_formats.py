"""The formats that carry a mask with its classes' names, for the programs in which clinicians open it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import is_dicom
from nnunet_emf.images.overlay import PALETTE
from nnunet_emf.images.volumes import Volume


@dataclass(frozen=True)
class NamedMask:
    volume: Volume
    """Label values, on the grid of the image that `source` holds."""
    names: Mapping[int, str]
    """Each class's name by its label value, without the background."""
    source: Sequence[Path]
    """The paths that the image was read from."""

    @staticmethod
    def colour(value: int) -> tuple[int, int, int]:
        """The RGB colour that overlays give this label."""
        red, green, blue = PALETTE[(value - 1) % (len(PALETTE) - 1) + 1].tolist()
        return red, green, blue


@dataclass(frozen=True)
class MaskFormat:
    name: str
    ending: str
    module: str
    """Has `write_mask(path, mask, note)`, and is imported when it is first used."""
    needs_dicom: bool

    def check_source(self, source: Sequence[Path]) -> None:
        """What can be told before the image is read."""
        if self.needs_dicom and not (source[0].is_dir() or is_dicom(source[0])):
            raise UserError(f"{source[0]}: is not DICOM, and {self.name} must refer to a DICOM series; use seg.nrrd")

    def write(self, path: Path, mask: NamedMask, note: str = "") -> None:
        """`format_of(path).note(path)` gives the note back. It is one line, of up to 1,024 characters."""
        self.check_source(mask.source)
        if len(mask.volume.voxels) > 1:
            raise UserError(
                f"{mask.source[0]}: is a cine, and {self.name} holds one time point; use the default format"
            )
        import_module(f"nnunet_emf.images.{self.module}").write_mask(path, mask, note)


MASK_FORMATS = {
    each.name: each
    for each in (
        MaskFormat("seg.nrrd", ".seg.nrrd", "slicer", needs_dicom=False),
        MaskFormat("dicom-seg", ".seg.dcm", "dicom.seg_writer", needs_dicom=True),
        MaskFormat("rtstruct", ".rtstruct.dcm", "dicom.rtstruct_writer", needs_dicom=True),
    )
}
