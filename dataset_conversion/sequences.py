"""Cases from pairs: their names, and their sequences in one order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nnunet_emf.dataset_conversion.cases import Case, Entry, case_name
from nnunet_emf.dataset_conversion.name_rules import WORD, folded, words_of
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES, Pair
from nnunet_emf.errors import some_of


def _in_order(images: Sequence[Entry]) -> tuple[Entry, ...]:
    """By the name of the sequence. Scanners number a study's series anew each time, so descriptions come first."""
    if len(images) == 1:
        return (replace(images[0], role=""),)
    descriptions = [image.dicom.description if image.dicom else "" for image in images]
    roles = descriptions if len(set(descriptions) - {""}) == len(images) else [image.role for image in images]
    named = [replace(image, role=role) for image, role in zip(images, roles, strict=True)]
    return tuple(sorted(named, key=lambda image: folded(image.role)))


def _sequences(images: Sequence[Entry]) -> tuple[str, ...]:
    return tuple(folded(image.role) for image in images)


def _without_last(word: str, name: str) -> str:
    *_, last = (match for match in WORD.finditer(name) if folded(match[0]) == word)
    return name[: last.start()] + name[last.end() :]


def _stem(images: Sequence[Entry], file_names_differ: bool) -> str:
    """What the names of a case's images share, less a folder that the file's name repeats."""
    *folders, file = images[0].name.split("/")
    parts = [folder for folder in folders if not set(words_of(folder)) <= set(words_of(file))]
    if len(images) == 1:
        return "/".join([*parts, file] if file_names_differ or not parts else parts)
    others = [Counter(map(folded, WORD.findall(image.name.rpartition("/")[2]))) for image in images[1:]]
    own = Counter(map(folded, WORD.findall(file)))
    for word in {word for other in others for word in own - other}:
        file = _without_last(word, file)
    shared = [part for part in parts if all(part in image.name.split("/") for image in images)]
    return "/".join([*shared, file])


def grouped_by_sequence(pairs: Sequence[Pair], roles: Sequence[str]) -> list[Pair]:
    """Joins the images of unlabelled cases, which no mask has brought together, by the training set's sequences."""
    if len(roles) < 2 or any(pair.masks for pair in pairs):
        return list(pairs)
    cases = defaultdict(list)
    for image in (pair.images[0] for pair in pairs):
        words = words_of(f"{image.name}/{image.dicom.description}" if image.dicom else image.name)
        fitting = [role for role in roles if set(words_of(role)) <= set(words)]
        role = max(fitting, key=len, default="")
        rest = list(words[::-1])
        for word in words_of(role):
            rest.remove(word)
        key = image.dicom.study if image.dicom else " ".join(rest)
        cases[key].append(replace(image, role=role))
    return [Pair(tuple(images), ()) for images in cases.values()]


def as_cases(pairs: Sequence[Pair], is_test: bool) -> list[Case]:
    file_names_differ = len({pair.images[0].name.rpartition("/")[2] for pair in pairs}) > 1 or len(pairs) == 1
    # Among ids such as a_0000 and a_0001, the ending is no channel's number.
    ending = "_0000" if all(pair.images[0].name.endswith("_0000") for pair in pairs) else ""
    cases = []
    for pair in pairs:
        images = _in_order(pair.images)
        stem = _stem(images, file_names_differ)
        name = case_name(stem.removesuffix(ending) if len(images) == 1 else stem)
        cases.append(Case(name, images, pair.masks, is_test=is_test, details={"source": images[0].shown}))
    return cases


def sequence_problems(cases: Sequence[Case]) -> list[str]:
    if not cases:
        return []
    usual = Counter(_sequences(case.images) for case in cases).most_common(1)[0][0]
    wanted = some_of(usual) if len(usual) > 1 else "one"
    problems = []
    for case in cases:
        found = some_of(image.shown for image in case.images)
        if len(set(_sequences(case.images))) < len(case.images):
            problems.append(f"{case.images[0].path}: has sequences that no name tells apart: {found}. {CHOOSE_FILES}")
        elif _sequences(case.images) != usual:
            problems.append(f"{case.images[0].path}: has other sequences than most cases ({wanted}): {found}")
    return problems
