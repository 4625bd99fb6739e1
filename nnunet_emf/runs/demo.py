"""The whole path on synthetic data, in a folder of its own."""

import os
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.decathlon import find_decathlon
from nnunet_emf.dataset_conversion.writer import convert
from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device, run_host
from nnunet_emf.images.formats import read_mask
from nnunet_emf.images.overlay import contact_sheet, fullest_slice, overlay
from nnunet_emf.measures.agreement import mean_dice
from nnunet_emf.runs.phantom import write_phantoms
from nnunet_emf.runs.run import Run

_ID, _NAME = 999, "Dataset999_Phantom"


def _new_folder(wanted: Path | None) -> Path:
    if wanted is not None and wanted.exists() and any(wanted.iterdir()):
        raise UserError(f"{wanted} is not empty. Give --out a new folder.")
    folder, number = wanted or Path("nnunet-emf-demo"), 1
    while wanted is None and folder.exists():
        folder = Path(f"nnunet-emf-demo-{(number := number + 1)}")
    return folder.absolute()


def run_demo(out: Path | None, net: str, minutes: float) -> None:
    out = _new_folder(out)
    print(f"This demo uses synthetic phantoms, not scans, and writes only to {out}", flush=True)
    os.environ.update({variable: str(out / variable) for variable in folders.VARIABLES})
    write_phantoms(out / "phantoms", training=20, testing=4)
    convert(find_decathlon(out / "phantoms"), _ID)
    run = Run(_NAME, net, ["0"], minutes=minutes, device=default_device())
    run.prepare()
    run.train("0")
    files = ("-i", out / folders.RAW / _NAME / "imagesTs", "-o", out / "predictions")
    model = ("-d", _ID, "-c", "2d", *run.model_options, "-f", 0)
    run_host("nnUNetv2_predict", *files, *model, "-device", run.device, "-npp", 0, "-nps", 0)

    pairs, truths, predictions = [], [], []
    for file in sorted((out / "predictions").glob("*.nii.gz")):
        image, truth, found = (
            read_mask(folder / file.name).voxels[0]
            for folder in (out / "phantoms/imagesTs", out / "phantoms/labelsTs", file.parent)
        )
        pairs.append((truth, found))
        picture, planes = fullest_slice(image, np.stack([truth, found], axis=-1))
        truths.append(("truth", overlay(picture, planes[..., 0], 256)))
        predictions.append(("prediction", overlay(picture, planes[..., 1], 256)))
    contact_sheet(truths + predictions, columns=len(truths)).save(out / "overlay.png")
    print(f"\nDice on {len(truths)} unseen synthetic cases: {mean_dice(pairs):.3f}\nOverlay: {out / 'overlay.png'}")
