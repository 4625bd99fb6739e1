"""A report on folders of predictions, each scored against the same reference masks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from nnunet_emf.dataset_conversion import acdc
from nnunet_emf.dataset_conversion.cases import Entry, case_name, checksum
from nnunet_emf.dataset_conversion.classes import Classes as ValueRule
from nnunet_emf.dataset_conversion.classes import Contents, structure_key
from nnunet_emf.dataset_conversion.declared_classes import Declaration
from nnunet_emf.dataset_conversion.mask_alignment import Look, settle_inverted
from nnunet_emf.dataset_conversion.raw_set import CaseRecords, read_case_details
from nnunet_emf.errors import UserError, some_of
from nnunet_emf.host import folders
from nnunet_emf.images.volumes import Volume
from nnunet_emf.report.cases import Classes, Labels, Pair, for_each_case, score_cases
from nnunet_emf.report.label_rules import Rules, Side, classes_of_dataset, rules_of_dataset, rules_of_masks
from nnunet_emf.report.mask_files import MaskCase, is_raw_label, list_masks, pair_with_labels, picture_labels
from nnunet_emf.report.models import Model, Study
from nnunet_emf.report.patients import ACDC_CASE, case_details
from nnunet_emf.system.files import list_files, read_json


@dataclass(frozen=True)
class Request:
    predictions: Sequence[Path]
    labels: Path
    tolerance: float
    dataset: str | None = None
    declaration: Declaration = field(default_factory=Declaration)
    group: str | None = None
    inverted: Sequence[str] | None = None


@dataclass(frozen=True)
class _Seen:
    """What a first reading of a case shows."""

    case: MaskCase
    truth: Contents
    found: Contents
    look: Look | None
    """Of a picture's reference mask, as is the checksum."""
    checksum: str


def _look_at(case: MaskCase, wanted: set[str] | None) -> _Seen:
    grid, truth, found = case.read(wanted)
    if not grid.is_picture:
        return _Seen(case, truth.contents, found.contents, None, "")
    return _Seen(case, truth.contents, found.contents, Look.of(truth.values[0] != 0), checksum(truth.values))


def _read(case: MaskCase, wanted: set[str] | None, rules: Sequence[ValueRule], turn: int, inverted: bool) -> Labels:
    grid, truth, found = case.read(wanted)
    if not grid.is_picture:
        return Labels(Volume(truth.labels(rules[0])[None], grid.geometry), found.labels(rules[1]))
    reference = picture_labels(truth, rules[0], turn, inverted)
    if reference.voxels.shape != grid.voxels.shape:
        sizes = [each.voxels.shape[:1:-1] for each in (grid, reference)]
        raise UserError(f"{case.prediction.path}: has size {sizes[0]}, and its label has {sizes[1]}")
    return Labels(reference, found.labels(rules[1]))


def _is_written_by_nnunet(path: Path) -> bool:
    """A label of a raw or preprocessed set, or a fold's validation mask."""
    roots = [folders.folder(name).resolve() for name in folders.VARIABLES if os.environ.get(name)]
    is_usual_folder = path.parent.name in ("labelsTr", "labelsTs", "gt_segmentations", "validation", "postprocessed")
    is_usual_folder |= path.parent.name.startswith("crossval_results")
    return is_usual_folder and any(path.is_relative_to(root) for root in roots)


def _holds_labels(path: Path) -> bool:
    return _is_written_by_nnunet(path) or is_raw_label(path)


def _settle_rules(request: Request, seen: Sequence[Sequence[_Seen]], raw: Path | None) -> Rules:
    everything = [each for folder in seen for each in folder]
    sides = [Side([each.truth for each in everything], _holds_labels(everything[0].truth.path))]
    for folder in seen:
        is_picture = folder[0].look is not None
        sides.append(Side([each.found for each in folder], is_picture or _holds_labels(folder[0].found.path)))
    if request.declaration.names_classes:
        return rules_of_masks(sides, request.declaration)
    if raw and not request.declaration.marks:
        description = read_json(raw / "dataset.json")
        classes = classes_of_dataset(description["labels"], description.get("label_values", ()), raw)
        return rules_of_dataset(sides, description["labels"], classes)
    values = {value for side in sides for mask in side.masks for value in mask.values}
    if all(ACDC_CASE.search(each.case.name) for each in everything) and values <= set(acdc.LABELS.values()):
        return rules_of_dataset(sides, dict(acdc.LABELS), classes_of_dataset(dict(acdc.LABELS), (), None))
    return rules_of_masks(sides, request.declaration)


def _corrections(
    request: Request, seen: Sequence[_Seen], rule: ValueRule, recorded: CaseRecords
) -> dict[str, tuple[int, bool]]:
    """For each picture's reference, its EXIF turn and whether it is inverted. Conversion has judged those it saw."""
    if _holds_labels(seen[0].truth.path):
        return {}
    record_of = {details.get("mask_checksum"): details for details in recorded.values()}
    known = {each.case.name: record_of[each.checksum] for each in seen if each.checksum in record_of}
    is_judged = request.inverted is None
    looks = {each.case.name: each.look for each in seen if each.look and not (is_judged and each.case.name in known)}
    inverted = set(settle_inverted(looks, rule, request.inverted))
    inverted |= {name for name, record in known.items() if is_judged and record["mask_inverted"]}
    return {name: (int(known.get(name, {}).get("mask_turn", 1)), name in inverted) for name in (*looks, *known)}


def _in_raw_set(cases: Sequence[MaskCase], raw: Path | None, recorded: CaseRecords) -> list[MaskCase]:
    """With the names that the cases have in the raw set, and their images there."""
    images = [
        file
        for part in ("Tr", "Ts")
        if raw and (raw / f"images{part}").is_dir()
        for file in list_files(raw / f"images{part}")
    ]
    image_of = {name.removesuffix("_0000"): file for file in images if (name := Entry.of(file).name).endswith("_0000")}
    by_source = {Entry.of(Path(str(d["source"])), Path()).name: name for name, d in recorded.items() if "source" in d}
    renamed = []
    for case in cases:
        guesses = [case.name, case.name.removesuffix("_0000"), case_name(case.name), by_source.get(case.name, "")]
        name = next((guess for guess in guesses if guess in image_of or guess in recorded), case.name)
        renamed.append(replace(case, name=name, image=image_of.get(name)))
    return renamed if len({case.name for case in renamed}) == len(cases) else list(cases)


def _model_names(paths: Sequence[Path]) -> list[str]:
    """The folders' names, with as many of their parents as tell them apart."""
    parts = [path.resolve().parts for path in paths]
    if len(set(parts)) < len(parts):
        raise UserError("--predictions names one folder twice.")
    depth = 1
    while len({each[-depth:] for each in parts}) < len(parts):
        depth += 1
    return ["/".join(each[-depth:]) for each in parts]


def study_folders(request: Request) -> Study:
    """Classes come from --classes, or from the raw data set if one is named, or else from the masks."""
    names = _model_names(request.predictions)
    raw = folders.folder(folders.RAW) / request.dataset if request.dataset else None
    recorded = read_case_details(raw) if raw else {}
    labels, wanted = list_masks(request.labels), request.declaration.wanted_structures
    if raw and wanted is None:
        wanted = _structures_of(raw)
    paired = [pair_with_labels(folder, labels) for folder in request.predictions]
    seen = [for_each_case(partial(_look_at, wanted=wanted), _in_raw_set(cases, raw, recorded)) for cases, _ in paired]
    # Tools name their predictions differently, and the comparison needs one name for a case.
    name_of = {each.truth.path: each.case.name for folder in reversed(seen) for each in folder}
    seen = [[replace(e, case=replace(e.case, name=name_of[e.truth.path])) for e in folder] for folder in seen]
    everything = [each for folder in seen for each in folder]

    rules = _settle_rules(request, seen, raw)
    classes = Classes.of(rules.labels)
    if not classes.values:
        raise UserError("Every label and every prediction is empty, so there is nothing to evaluate.")
    corrections = _corrections(request, everything, rules.sides[0], recorded)
    models = []
    for name, folder, rule in zip(names, seen, rules.sides[1:], strict=True):
        pairs = []
        for case in (each.case for each in folder):
            read = partial(_read, case, wanted, (rules.sides[0], rule), *corrections.get(case.name, (1, False)))
            pairs.append(Pair(case.name, read, image=case.image))
        models.append(Model(name, score_cases(pairs, classes, request.tolerance)))

    details, notes = case_details({name: path for path, name in name_of.items()}, recorded, request.group)
    if inverted := [name for name, (_, is_inverted) in corrections.items() if is_inverted]:
        notes.append(f"Inverted reference masks were put right: {some_of(sorted(inverted))}")
    labelled = max(len(name_of), len(paired[0][0]) + paired[0][1])
    title = f"{request.dataset or ', '.join(names)}: {len(name_of)} of {labelled} labelled cases"
    return Study(title, classes, request.tolerance, models, details, notes)


def _structures_of(raw: Path) -> set[str]:
    """Structures that conversion left out must not take voxels from those that it kept."""
    description = read_json(raw / "dataset.json")
    classes = classes_of_dataset(description["labels"], (), raw)
    return {*classes.label_of_structure, *map(structure_key, classes.names)}
