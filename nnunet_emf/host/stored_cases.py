"""nnU-Net's preprocessed cases: opening them, and making the model's own where the plans' differ from them."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
from batchgenerators.utilities.file_and_folder_operations import load_pickle
from filelock import FileLock
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_emf.errors import UserError
from nnunet_emf.host.contents import case_files, raw_contents
from nnunet_emf.host.plans import OWN_PREPROCESSOR, Json, spec_from_plans
from nnunet_emf.host.preprocessor import Case, EMFPreprocessor
from nnunet_emf.host.properties import describe, placement_of, read_shape, source_of
from nnunet_emf.host.stamps import stored_contents, write_stamp
from nnunet_emf.images.geometry import AxisOrder
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.placement import Placement, planned_shape, prepare_image, prepare_labels
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar


class LazyArray(Protocol):
    """Decodes only what is indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: slice | int | tuple[slice | int, ...]) -> np.ndarray: ...


class StoredCases:
    def __init__(self, folder: Path | str, names: Sequence[str] | None = None):
        self._dataset = infer_dataset_class(str(folder))(str(folder), None if names is None else list(names))
        self.names: list[str] = list(self._dataset.identifiers)

    def open(self, name: str) -> tuple[LazyArray, LazyArray, Json]:
        """The (channels, z, y, x) image, the (1, z, y, x) labels and the properties."""
        try:
            parts = self._dataset.load_case(name)
            # nnU-Net 2.8.1 returns the properties last. Its successor leaves them to a call of their own.
            properties = parts[3] if len(parts) == 4 else load_pickle(f"{self._dataset.source_folder}/{name}.pkl")
        except Exception as error:  # blosc2, numpy and pickle each have their own kinds
            raise UserError(f"The preprocessed case {name} cannot be read ({error}). Preprocess again.") from error
        return parts[0], parts[1], properties


def _way_in(plans: PlansManager, configuration: ConfigurationManager, description: Json) -> str:
    """A digest of all that shapes a preprocessed case."""
    spec = spec_from_plans(plans.plans, configuration.configuration, description)
    parts = (configuration.preprocessor_name, spec.normalizers, spec.spacing, spec.space, spec.scaling, spec.air)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def cases_for_model(folder: Path, given: PlansManager, model: PlansManager, name: str, description: Json) -> Path:
    """The folder of cases that are prepared as the model's plans say. `folder` holds those of the `given` plans.

    The model's own lie inside that folder, so nnU-Net removes them whenever it preprocesses again.
    """
    theirs, ours = given.get_configuration(name), model.get_configuration(name)
    wanted = _way_in(model, ours, description)
    if theirs.preprocessor_name == OWN_PREPROCESSOR and _way_in(given, theirs, description) == wanted:
        return folder
    target = folder / f"emf_{wanted}"
    with FileLock(folder.parent / f".{folder.name}.lock"):
        raw = raw_contents(given.dataset_name)
        if raw and target.is_dir() and stored_contents(given.dataset_name, target) != raw:
            shutil.rmtree(target)
        if not target.is_dir():
            unfinished = target.with_name(f"{target.name}_unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            _prepare_all(_FromStored(StoredCases(folder), theirs), unfinished, model, ours, description)
            write_stamp(unfinished, raw or stored_contents(given.dataset_name, folder))
            unfinished.rename(target)
    return target


def _prepare_all(
    stand_in: _FromStored, target: Path, plans: PlansManager, configuration: ConfigurationManager, description: Json
) -> None:
    files, names = case_files(plans.dataset_name), stand_in.stored.names
    has_raw = all(name in files for name in names)
    preprocessor = EMFPreprocessor(verbose=False) if has_raw else stand_in
    _ = plans.image_reader_writer_class  # nnU-Net's search for it is not thread-safe

    def prepare(name: str) -> None:
        images, label = (files[name]["images"], files[name]["label"]) if has_raw else ([name], None)
        preprocessor.run_case_save(str(target / name), images, label, plans, configuration, description)

    for _ in progress_bar(map_in_threads(prepare, names), "Preparing cases", total=len(names)):
        pass


class _FromStored(EMFPreprocessor):
    """Without the raw images, the stored cases stand in. They are cropped and normalised, and are resampled again."""

    def __init__(self, stored: StoredCases, stored_by: ConfigurationManager):
        super().__init__(verbose=False)
        self.stored = stored
        self._is_stretched = Layout.of(stored_by.configuration).stretches_ct

    def run_case(
        self,
        image_files: list[str],
        seg_file: str | None,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        dataset_json: Json | str,
    ) -> Case:
        assert isinstance(dataset_json, dict)
        image, labels, properties = self.stored.open(image_files[0])
        spec = spec_from_plans(plans_manager.plans, configuration_manager.configuration, dataset_json)
        transpose = plans_manager.transpose_forward
        geometry, reader_turn = source_of(properties)
        shape = np.array(read_shape(properties, transpose))[np.argsort(reader_turn.order)].tolist()
        had = placement_of(properties, image.shape[1:], transpose)
        turn = spec.space.turn_for(geometry, shape)
        had_order = reader_turn.then(had.turn.order).order
        further = AxisOrder(tuple(had_order.index(axis) for axis in turn.order))
        box, spacing = further.permute(had.box), further.permute(had.spacing)
        placement = Placement(turn, spacing, box, planned_shape(box, turn.permute(shape), spacing, spec))

        whole = tuple(slice(0, side) for side in further.permute(image.shape[1:]))
        resizing = replace(placement, turn=further, box=whole)
        stretches = [None if self._is_stretched else each.stretch for each in spec.normalizers]
        remaining = replace(spec, normalizers=[Normalizer("fixed", stretch=stretch) for stretch in stretches])
        properties = describe(placement, shape, properties, transpose)
        return prepare_image(image[:], resizing, remaining), prepare_labels(labels[0], resizing)[None], properties
