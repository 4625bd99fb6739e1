"""TIFF files: pictures of any depth and number of channels, and the stacks that nnU-Net's Tiff3DIO reads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from nnunet_emf.errors import UserError
from nnunet_emf.images import pictures
from nnunet_emf.images.channels import Pixels, as_volume, fit_channels
from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.photos import check_pixel_count, turn_upright
from nnunet_emf.images.volumes import Volume, check_size, join_channels
from nnunet_emf.system.files import read_json

_MAX_UNNAMED_CHANNELS = 8
_ALPHA_KINDS = (1, 2)  # of the ExtraSamples tag: premultiplied and plain
_CLASSIC_COMPRESSIONS = (*range(1, 9), 32773, 32946)  # none, fax, LZW, JPEG, PackBits and Deflate
_UNSIGNED = 1  # of the SampleFormat tag


@dataclass(frozen=True)
class _Content:
    values: np.ndarray
    axes: str
    """tifffile's letters: S and C are channels, Z is depth, I is plain pages, and Q an axis with no name."""
    has_alpha: bool
    orientation: int


def _is_plain_picture(path: Path) -> bool:
    """Whether Pillow reads all of it. Pillow knows palettes and CMYK, but drops bits and channels in silence."""
    with suppress(OSError, SyntaxError, ValueError, TypeError), TiffImagePlugin.TiffImageFile(path) as picture:
        tags = picture.tag_v2
        is_unsigned = set(tags.get(Tag.SampleFormat, [_UNSIGNED])) == {_UNSIGNED}
        is_shallow = max(tags.get(Tag.BitsPerSample, [1])) <= 8 or picture.mode.startswith("I;16")
        has_all_channels = tags.get(Tag.SamplesPerPixel, 1) == len(picture.getbands())
        is_planar = tags.get(Tag.PlanarConfiguration) == 2 and len(picture.getbands()) > 1
        is_stack = picture.is_animated or is_planar or "images=" in str(tags.get(Tag.ImageDescription))
        has_all_bits = (is_unsigned and is_shallow) or (picture.mode == "F" and tags[Tag.BitsPerSample] == (32,))
        is_decodable = tags.get(Tag.Compression, 1) in _CLASSIC_COMPRESSIONS
        return has_all_bits and is_decodable and has_all_channels and not is_stack
    return False


def _read_content(path: Path) -> _Content:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        if len(file.series) > 1 and all(each.shape == series.shape for each in file.series) and series.axes == "YX":
            # Pages that were appended one by one are a series each.
            check_size((len(file.series), *series.shape), path)
            return _Content(file.asarray(key=slice(None)), "IYX", False, 1)
        check_size(series.shape, path)
        check_pixel_count(page.imagewidth * page.imagelength, path)
        if series.dtype.kind not in "biuf":
            raise UserError(f"{path}: holds complex values; save one real number a pixel")
        values = series.asarray()
        shown = [axis for axis, side in enumerate(values.shape) if side > 1 or series.axes[axis] in "YX"]
        values = values.reshape([values.shape[axis] for axis in shown])
        axes = "".join(series.axes[axis] for axis in shown)
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA_KINDS
        return _Content(values, axes, has_alpha, int(page.tags.valueof(Tag.Orientation, 1)))


def _channel_axis(content: _Content, channels: int | None, path: Path) -> int:
    """The axis of a picture's channels, in an array with three."""
    if len(content.axes) == 3:
        for letter in "SC":
            if letter in content.axes:
                return content.axes.index(letter)
        shortest = min((0, 2), key=lambda axis: content.values.shape[axis])
        count = content.values.shape[shortest]
        if count == channels or (content.axes[0] == "Q" and count <= _MAX_UNNAMED_CHANNELS):
            return shortest
    raise UserError(f"{path}: holds several pages, where one picture is wanted; save one picture a file")


def _as_pixels(content: _Content, channels: int | None, path: Path) -> Pixels:
    values = content.values
    if values.ndim > 2:
        values = np.moveaxis(values, _channel_axis(content, channels, path), -1)
    return Pixels(np.atleast_3d(turn_upright(values, content.orientation)), content.has_alpha)


def _spacing_file(path: Path) -> Path | None:
    """CASE.json describes both CASE_0000.tif and its labels, CASE.tif."""
    stems = (re.sub(r"_\d{4}$", "", path.stem), path.stem)
    return next((file for stem in stems if (file := path.with_name(f"{stem}.json")).is_file()), None)


def _read_spacing(path: Path) -> tuple[float, ...]:
    file = _spacing_file(path)
    if file is None:
        return (1.0, 1.0, 1.0)
    with suppress(KeyError, TypeError, ValueError):
        z, y, x = map(float, read_json(file)["spacing"])
        if all(0 < each < np.inf for each in (x, y, z)):
            return (x, y, z)
    raise UserError(f'{file}: must give the "spacing" of {path.name} as three positive numbers, for z, y and x')


def _as_stack(content: _Content, path: Path) -> Volume:
    values = content.values
    channel_axes = [axis for axis, letter in enumerate(content.axes) if letter in "SC"]
    if values.ndim == 3:
        values = values[None]
    elif values.ndim == 4 and len(channel_axes) == 1:
        values = np.moveaxis(values, channel_axes[0], 0)
    else:
        raise UserError(f"{path}: has the axes {content.axes}; save one stack, of z, y and x, in each file")
    unit = "mm" if _spacing_file(path) else "pixel"
    direction = tuple(np.eye(3).ravel().tolist())
    return Volume(values, Geometry(_read_spacing(path), (0.0, 0.0, 0.0), direction, source_unit=unit))


def _is_stack(content: _Content, takes_one_channel: bool) -> bool:
    # tifffile stores an array of three or four slices as planes of colour.
    if content.axes == "SYX":
        return takes_one_channel
    return len(set(content.axes) - set("YXSC")) > 0


def read_image(paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume:
    contents = {path: _read_content(path) for path in paths if not _is_plain_picture(path)}
    takes_one_channel = channels == len(paths) or _spacing_file(paths[0]) is not None
    if not as_picture and len(contents) == len(paths) and _is_stack(contents[paths[0]], takes_one_channel):
        return join_channels([_as_stack(contents[path], path) for path in paths], paths)
    pixels = [
        _as_pixels(contents[path], channels, path) if path in contents else pictures.read_pixels(path) for path in paths
    ]
    return fit_channels(pixels, paths, channels)


def read_mask(path: Path) -> Volume:
    if _is_plain_picture(path):
        return pictures.read_mask(path)
    content = _read_content(path)
    if _is_stack(content, takes_one_channel=True):
        return _as_stack(content, path)
    return as_volume(_as_pixels(content, None, path).values)


def write(path: Path, volume: Volume, note: str) -> None:
    import tifffile

    channels = len(volume.voxels)
    values = np.moveaxis(volume.voxels, 0, -1) if channels > 1 else volume.voxels[0]
    tifffile.imwrite(
        path,
        values[0] if volume.is_picture else values,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        compression="zlib",
        compressionargs={"level": 1},
        software=note or False,
    )


def read_note(path: Path) -> str:
    with Image.open(path) as picture:
        return str(picture.getexif().get(Tag.Software, ""))
