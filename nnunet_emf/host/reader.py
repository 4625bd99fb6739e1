"""The table of formats as an nnU-Net reader. Converted data sets name it in their dataset.json."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Extension, Nifti1Image
from nnunetv2.imageio.base_reader_writer import BaseReaderWriter

from nnunet_emf.host.plans import Json
from nnunet_emf.images.formats import FORMATS, read_image, read_mask, write_image
from nnunet_emf.images.geometry import PICTURE, AxisOrder, Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.pipeline.postprocessing import with_values, without_values
from nnunet_emf.system.files import atomic_write

LABEL_VALUES = "emf_label_values"
_VALUES_ENDING = ".nii.gz"  # that of converted volumes, the only sets with label values of their own


def _for_host(volume: Volume) -> tuple[np.ndarray, Json]:
    turn = AxisOrder.of(volume.geometry)
    # nnU-Net pickles the properties, so they hold plain values only.
    properties = {"spacing": list(turn.permute(volume.geometry.voxel_spacing)), "geometry": asdict(volume.geometry)}
    return turn.apply(volume.voxels).astype(np.float32, order="C"), properties


def _attach_values(path: Path, values: list[int]) -> None:
    stored = Nifti1Image.from_filename(path)
    nifti = Nifti1Image(np.asarray(stored.dataobj), None, stored.header)
    nifti.header.extensions.append(Nifti1Extension("comment", json.dumps({LABEL_VALUES: values}).encode()))
    nifti.to_filename(path)


def _attached_values(path: Path) -> list[int] | None:
    if path.name.endswith(_VALUES_ENDING):
        for extension in nibabel.load(path).header.extensions:  # type: ignore[attr-defined]
            if LABEL_VALUES.encode() in extension.content:
                return json.loads(extension.content)[LABEL_VALUES]
    return None


class EMFImageIO(BaseReaderWriter):
    """Reads pictures upright and volumes in one axis order; writes masks in the source's own geometry.

    A prediction holds the user's own label values and, in its header, their table. So nnU-Net's evaluation and
    post-processing, which read through this class, still see consecutive labels.
    """

    supported_file_endings = tuple(ending for each in FORMATS for ending in each.endings)
    channels: int | None = None
    """The model's, to which a picture's colours are fitted."""

    def read_images(self, image_fnames: Sequence[str]) -> tuple[np.ndarray, Json]:
        return _for_host(read_image([Path(name) for name in image_fnames], self.channels))

    def read_seg(self, seg_fname: str) -> tuple[np.ndarray, Json]:
        labels, properties = _for_host(read_mask(Path(seg_fname)))
        if values := _attached_values(Path(seg_fname)):
            return without_values(labels, values).astype(np.float32), properties | {LABEL_VALUES: values}
        return labels, properties

    def write_seg(self, seg: np.ndarray, output_fname: str, properties: Json) -> None:
        geometry = Geometry(**properties["geometry"]).spatial() if "geometry" in properties else PICTURE
        values = properties.get(LABEL_VALUES) if output_fname.endswith(_VALUES_ENDING) else None
        labels = np.asarray(seg).astype(np.uint8 if seg.max() <= 255 else np.uint16)
        with atomic_write(Path(output_fname)) as partial:
            write_image(partial, Volume(AxisOrder.of(geometry).undo(with_values(labels, values))[None], geometry))
            if values:
                _attach_values(partial, values)
