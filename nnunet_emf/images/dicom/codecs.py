"""A pydicom plugin that decodes, with imagecodecs, the kinds of JPEG that Pillow does not."""

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_DECODERS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k"
    ),
}
DECODER_DEPENDENCIES = dict.fromkeys(_DECODERS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    codec = _DECODERS[runner.transfer_syntax]
    # pydicom converts the colours, by the DICOM header.
    as_stored = (
        {"colorspace": "RGB", "outcolorspace": "RGB"} if codec == "jpeg" and runner.samples_per_pixel > 1 else {}
    )
    values: np.ndarray = getattr(imagecodecs, f"{codec}_decode")(encoded, **as_stored)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<{values.dtype.kind}{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    for syntax in _DECODERS:
        get_decoder(syntax).add_plugin("nnunet-emf", (__name__, decode_frame.__name__))
