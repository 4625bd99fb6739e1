"""A synthetic data set: a bright core in a darker ring, among blobs that look like the core."""

from pathlib import Path

import numpy as np

from nnunet_emf.images.formats import write_image
from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.system.files import write_json

_GEOMETRY = Geometry((1.5, 1.5, 3.0), (0.0, 0.0, 0.0), tuple(np.eye(3).flat))


def make_phantom(rng: np.random.Generator, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")

    def distance(low: float, high: float, reach: float) -> np.ndarray:
        (centre_y, centre_x), (radius_y, radius_x) = rng.uniform(-reach, reach, 2), rng.uniform(low, high, 2)
        return np.sqrt(((y - centre_y) / radius_y) ** 2 + ((x - centre_x) / radius_x) ** 2 + (z / 1.8) ** 2)

    image = 100 + 20 * np.sin(rng.uniform(1, 3) * x + rng.uniform(1, 3) * y)
    for _ in range(3):
        image[distance(0.1, 0.2, 0.9) < 1] = 180
    organ = distance(0.35, 0.6, 0.35)
    labels = (organ < 1).astype(np.uint8) + (organ < 0.7)
    image = np.select([labels == 1, labels == 2], [55, 180], image) + rng.normal(0, 14, shape)
    return image.astype(np.float32), labels


def write_phantoms(folder: Path, training: int, testing: int, size: int = 64, slices: int = 8) -> None:
    """In the Decathlon's layout, with the test cases' labels in labelsTs."""
    rng, entries = np.random.default_rng(0), []
    for index in range(training + testing):
        part, files = "Tr" if index < training else "Ts", []
        for kind, array in zip(("images", "labels"), make_phantom(rng, (slices, size, size)), strict=True):
            files.append(f"{kind}{part}/phantom_{index:03d}.nii.gz")
            (folder / files[-1]).parent.mkdir(parents=True, exist_ok=True)
            write_image(folder / files[-1], Volume(array[None], _GEOMETRY))
        entries.append({"image": files[0], "label": files[1]})
    description = {
        "name": "Phantom",
        "reference": "synthetic",
        "modality": {"0": "synthetic"},
        "labels": {"0": "background", "1": "ring", "2": "core"},
        "training": entries[:training],
        "test": [entry["image"] for entry in entries[training:]],
    }
    write_json(folder / "dataset.json", description)
