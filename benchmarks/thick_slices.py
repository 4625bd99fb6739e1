"""Dice of a Hippocampus model on held-out scans from which every second slice is removed, along each axis."""

import nibabel
import numpy as np
from common import SETS, heading, make_parser, parse, row, train

from nnunet_emf import Predictor
from nnunet_emf.host import folders
from nnunet_emf.measures.agreement import mean_dice

THINNED = {"None": None, "Sagittal": 0, "Coronal": 1, "Axial": 2}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    options, dataset = parse(parser), SETS["hippocampus"]
    dataset.convert(options.data)
    dataset.plan("EMFformerPlanner", "briefPlans")
    predictor = Predictor(train(dataset, "EMFformerTrainer", "briefPlans", 0, nnUNet_emf_minutes=options.minutes))
    scratch = options.work / "thinned.nii"
    heading("Slices removed", "Dice")
    for name, axis in THINNED.items():
        kept, pairs = tuple(slice(None, None, 2 if each == axis else 1) for each in range(3)), []
        for file in dataset.held_out(options.work / "hippocampus-fold0", 0).iterdir():
            labels = dataset.folder(folders.RAW) / "labelsTr" / file.name.replace("_0000", "")
            nibabel.load(file).slicer[kept].to_filename(scratch)
            pairs.append((np.asarray(nibabel.load(labels).dataobj)[kept], predictor.predict(scratch).labels.T))
        row(name, f"{mean_dice(pairs):.4f}")


if __name__ == "__main__":
    main()
