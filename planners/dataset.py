"""The training cases as the planning rules see them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_emf.host.plans import Json
from nnunet_emf.host.properties import source_of
from nnunet_emf.images.geometry import Geometry
from nnunet_emf.pipeline.cropping import content_box
from nnunet_emf.pipeline.space import Space
from nnunet_emf.planners.survey import Sample, measure_case, spread
from nnunet_emf.system.machine import map_in_threads

_CASES = 24


@dataclass(frozen=True)
class Dataset:
    plans: PlansManager
    description: Json
    cases: list[Json]
    """Each case's "label" file and, where the raw data is at hand, its "images"."""

    @property
    def has_images(self) -> bool:
        return all("images" in case for case in self.cases)

    @cached_property
    def _surveyed(self) -> list[Json]:
        _ = self.plans.image_reader_writer_class  # nnU-Net's search for it is not thread-safe
        return spread(sorted(self.cases, key=lambda case: case["label"]), _CASES)

    def _labels(self, case: Json) -> tuple[np.ndarray, Geometry]:
        """As (z, y, x) in the file's own order, without the ignore label."""
        labels, properties = self.plans.image_reader_writer_class().read_seg(case["label"])
        geometry, reader_turn = source_of(properties)
        labels = reader_turn.undo(labels[0]).astype(np.uint16)
        labels[labels == self.description["labels"].get("ignore", 0)] = 0
        return labels, geometry

    @cached_property
    def grids(self) -> list[tuple[Geometry, tuple[int, ...]]]:
        """The geometry and stored shape of cases spread through the data set."""
        return [(geometry, labels.shape) for labels, geometry in map_in_threads(self._labels, self._surveyed)]

    def survey(self, space: Space, air: float | None) -> list[Sample]:
        def measure(case: Json) -> Sample:
            labels, geometry = self._labels(case)
            turn = space.turn_for(geometry, labels.shape)
            box_shape = labels.shape
            if self.has_images:
                image, properties = self.plans.image_reader_writer_class().read_images(case["images"])
                box = content_box(source_of(properties)[1].undo(image), air)
                box_shape = tuple(side.stop - side.start for side in box)
            turned = np.ascontiguousarray(turn.apply(labels))
            return measure_case(turned, turn.permute(geometry.voxel_spacing), turn.permute(box_shape))

        return list(map_in_threads(measure, self._surveyed))
