"""The plugin's reading layer as an nnU-Net reader. Converted data sets name it in their dataset.json."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.imageio.base_reader_writer import BaseReaderWriter
from PIL import Image

from nnunet_emf.images.geometry import AxisOrder, Geometry
from nnunet_emf.images.photos import PHOTO_ENDINGS, open_picture, read_photo, save_picture
from nnunet_emf.images.volumes import VOLUME_ENDINGS, Volume, read_channels, read_volume, write_volume
from nnunet_emf.system.files import atomic_write, split_ending

Properties = dict[str, Any]


def _is_photo(name: str) -> bool:
    return split_ending(Path(name))[1] in PHOTO_ENDINGS


def _from_pictures(pictures: Sequence[Image.Image]) -> tuple[np.ndarray, Properties]:
    channels = np.dstack([np.asarray(picture) for picture in pictures]).transpose(2, 0, 1)
    return channels[:, None].astype(np.float32, order="C"), {"spacing": (999, 1, 1)}


def _from_volume(volume: Volume) -> tuple[np.ndarray, Properties]:
    turn = AxisOrder.of(volume.geometry)
    # nnU-Net pickles the properties, so they hold plain values only.
    properties = {"spacing": list(turn.permute(volume.geometry.voxel_spacing)), "geometry": asdict(volume.geometry)}
    return turn.apply(volume.voxels).astype(np.float32, order="C"), properties


class EMFImageIO(BaseReaderWriter):
    """Reads photographs as upright RGB and volumes in one axis order; writes masks in the source's own geometry."""

    supported_file_endings = (*VOLUME_ENDINGS, *PHOTO_ENDINGS)

    def read_images(self, image_fnames: Sequence[str]) -> tuple[np.ndarray, Properties]:
        if _is_photo(image_fnames[0]):
            return _from_pictures([read_photo(Path(name)) for name in image_fnames])
        return _from_volume(read_channels([Path(name) for name in image_fnames]))

    def read_seg(self, seg_fname: str) -> tuple[np.ndarray, Properties]:
        if _is_photo(seg_fname):
            return _from_pictures([open_picture(Path(seg_fname))[0]])
        return _from_volume(read_volume(Path(seg_fname)))

    def write_seg(self, seg: np.ndarray, output_fname: str, properties: Properties) -> None:
        labels = np.asarray(seg).astype(np.uint8 if seg.max() <= 255 else np.uint16)
        with atomic_write(Path(output_fname)) as partial:
            if _is_photo(output_fname):
                save_picture(partial, labels[0])
            else:
                geometry = Geometry(**properties["geometry"]).spatial()
                write_volume(partial, Volume(AxisOrder.of(geometry).undo(labels)[None], geometry))
