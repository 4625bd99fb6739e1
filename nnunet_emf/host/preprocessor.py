"""The pipeline's way in, as an nnU-Net preprocessor."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from nnunetv2.preprocessing.normalization.default_normalization_schemes import ImageNormalization
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.dataset_name_id_conversion import maybe_convert_to_dataset_name
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_emf.host.plans import OWN_LABEL_MANAGER, Json, normalizers, spec_from_plans
from nnunet_emf.host.properties import BOX_SHAPE, describe, placement_of, source_of, within_box
from nnunet_emf.host.reader import LABEL_VALUES, EMFImageIO
from nnunet_emf.host.record import stamping
from nnunet_emf.host.way_back import WayBack
from nnunet_emf.images.volumes import check_intensities
from nnunet_emf.pipeline.context import network_input
from nnunet_emf.pipeline.normalising import Normalizer, nonzero_mask
from nnunet_emf.pipeline.placement import place, prepare_image, prepare_labels
from nnunet_emf.system.files import read_json

Case = tuple[np.ndarray, np.ndarray, Json]

_SOURCE = "emf_source"


class EMFSignedByteNormalization(ImageNormalization):
    """From 0..255 to -1..1: equation 1 of the PPAN paper, as it was meant."""

    def run(self, image: np.ndarray, seg: np.ndarray | None = None) -> np.ndarray:
        return image.astype(self.target_dtype) / 127.5 - 1


class EMFPreprocessor(DefaultPreprocessor):
    def run(
        self, dataset_name_or_id: int | str, configuration_name: str, plans_identifier: str, num_processes: int
    ) -> None:
        with stamping(maybe_convert_to_dataset_name(dataset_name_or_id), plans_identifier, configuration_name):
            super().run(dataset_name_or_id, configuration_name, plans_identifier, num_processes)

    def run_case(
        self,
        image_files: list[str],
        seg_file: str | None,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        dataset_json: Json | str,
    ) -> Case:
        reader = plans_manager.image_reader_writer_class()
        if isinstance(reader, EMFImageIO):
            reader.channels = len(configuration_manager.normalization_schemes)
        data, properties = reader.read_images(image_files)
        labels = None if seg_file is None else reader.read_seg(seg_file)[0]
        properties[_SOURCE] = image_files[0]
        return self.run_case_npy(data, labels, properties, plans_manager, configuration_manager, dataset_json)

    def run_case_npy(
        self,
        data: np.ndarray,
        seg: np.ndarray | None,
        properties: Json,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        dataset_json: Json | str,
    ) -> Case:
        """A training case is stored without its neighbouring slices, which the trainer picks as it reads."""
        name = properties.pop(_SOURCE, "the image")
        check_intensities(data, name)
        description = read_json(Path(dataset_json)) if isinstance(dataset_json, str) else dataset_json
        plans, configuration = plans_manager.plans, configuration_manager.configuration
        spec = spec_from_plans(plans, configuration, description)
        geometry, reader_turn = source_of(properties)
        stored = reader_turn.undo(data)
        placement = place(stored, geometry, spec, name if seg is None else None)
        if None in normalizers(plans, configuration):
            stored = stored.astype(np.float32)
            self._normalise_by_host(placement.inside(stored), plans_manager, configuration_manager)
            spec = replace(spec, normalizers=[Normalizer("fixed")] * spec.channels)
        image = prepare_image(stored, placement, spec)
        # nnU-Net's callers keep the dictionary that they passed.
        properties.update(describe(placement, stored.shape[1:], properties, plans_manager.transpose_forward))

        if seg is not None:
            if seg.shape[1:] != data.shape[1:]:
                raise ValueError(f"{name}: has shape {data.shape[1:]}, and its labels have {seg.shape[1:]}")
            return image, prepare_labels(reader_turn.undo(seg)[0].astype(np.int16), placement)[None], properties

        properties[LABEL_VALUES] = spec.label_values
        boxed = within_box(placement_of(properties, placement.shape, plans_manager.transpose_forward), properties)
        is_deferred = plans.get("label_manager") == OWN_LABEL_MANAGER
        properties[BOX_SHAPE] = WayBack.of(properties[BOX_SHAPE], boxed, spec, is_deferred)
        offsets = placement.offsets(spec)
        stacks = np.stack([network_input(image, z, offsets) for z in range(placement.shape[0])], axis=1)
        return stacks, np.zeros((1, *placement.shape), np.int8), properties

    def _normalise_by_host(self, cropped: np.ndarray, plans: PlansManager, configuration: ConfigurationManager) -> None:
        """In place, for plans that name a scheme of the user's own."""
        outside = nonzero_mask(cropped)[None].astype(np.int8) - 1
        self._normalize(cropped, outside, configuration, plans.foreground_intensity_properties_per_channel)
