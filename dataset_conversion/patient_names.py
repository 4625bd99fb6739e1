"""What a set's names say about who is who."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nnunet_emf.dataset_conversion.name_rules import Words, folded, pieces_of, shared_start, words_of
from nnunet_emf.dataset_conversion.splits import FOLDS

_SAYS_PATIENT = re.compile(r"(?<![a-z])(?:patient|pat|pt|subject|subj|sub)[-_ ]?0*(\d+)")
_HINTS_AT_PATIENT = re.compile(r"(?<![^\W_])(?:case|person|participant|volunteer|id|p)[-_ ]?0*(\d+)")
# In the Decathlon's task, cases 2k-1 and 2k are the two sides of one brain.
_HIPPOCAMPUS = re.compile(r"hippocampus_(\d{3})(?!\d)")
_NUMBERED = "slice|frame|visit|ses|session|day|week|view|patch|tile|site|cent(?:er|re)|hospital|batch|fold|class|part"
_UNNUMBERED = (
    "left|right|od|os|pre|post|before|after|baseline|followup|train(?:ing)?|test(?:ing)?|val(?:id|idation)?|"
    "benign|malignant|normal|abnormal|healthy|controls?|positive|negative|img|images?|photos?|dsc|scan|sample"
)
_NOT_A_PERSON = re.compile(
    rf"(?<![^\W_])(?:(?:{_NUMBERED})[-_ ]?(?:\d+|[a-z](?![a-z]))|(?:{_UNNUMBERED})(?![^\W\d_])|[lr](?=[-_/ \d]))"
)
_MANY_CASES = 20
_EACH_ITS_OWN = "--group '.*'"


@dataclass(frozen=True)
class Guess:
    patients: list[str]
    doubt: str = ""


def stated_patient(name: str) -> str:
    """Empty unless the name leaves no doubt."""
    if match := _HIPPOCAMPUS.search(folded(name)):
        return f"person{(int(match[1]) + 1) // 2}"
    match = _SAYS_PATIENT.search(folded(name))
    return f"patient{match[1]}" if match else ""


def _up_to_first_number(word: Words, start: int) -> str:
    end = next((place for place in range(start, len(word)) if word[place].isdecimal()), len(word))
    return "".join(word[: end + 1])


def _first_words(names: Sequence[Words]) -> list[str]:
    """Each name's first word, up to the end of the first number in which the names differ: 1 for 01L."""
    words = [pieces_of(name[0]) if name else () for name in names]
    letters = {tuple(piece for piece in word if not piece.isdecimal()) for word in words}
    are_random_codes = len(letters) > max(4, len(set(words)) / 2) and max(map(len, words)) > 4
    if are_random_codes:
        return ["".join(word) for word in words]
    start = shared_start(words)
    return [_up_to_first_number(word, start) for word in words]


def _from_first_difference(names: Sequence[Words]) -> list[Words]:
    start = shared_start(names)
    return [name[start:] for name in names]


def _without_collections(names: Sequence[Words]) -> list[Words]:
    """Drops a first word that starts very many names, as the name of a hospital or a disease does."""
    uses = Counter(name[0] for name in names if name and name[0].isalpha())
    return _from_first_difference([name[1:] if name and uses[name[0]] > _MANY_CASES else name for name in names])


def _word_pattern(place: int) -> str:
    return rf"--group '^(?:[^-_/ .]+[-_/ .]+){{{place}}}([^-_/ .]+)'" if place else "--group '^([^-_/ .]+)'"


def _doubt_about_singles(names: Sequence[str]) -> str:
    """Where every case counts as a patient, a part of the names that recurs may be the true one."""
    columns = zip(*(re.findall(r"[^-_/ .]+", name) for name in names), strict=False)
    for place, column in enumerate(columns):
        uses = Counter(column)
        if 1 < len(uses) <= len(names) / 2:
            word = uses.most_common(1)[0][0]
            return f"Each case counts as a patient. If {word!r} in the names is a person, give {_word_pattern(place)}."
    return "Each case counts as a patient. If some come from one person, give --group with a pattern that finds them."


def _doubt_about_groups(names: Sequence[str], patients: Sequence[str]) -> str:
    largest = Counter(patients).most_common(1)[0][0]
    first, second, *_ = (name for name, patient in zip(names, patients, strict=True) if patient == largest)
    return (
        f"By their names, {first} and {second} count as one patient. If every case is another person, give "
        f"{_EACH_ITS_OWN}; if another part of the name is the person, give --group a pattern that finds it."
    )


def guess_patients(names: Sequence[str]) -> Guess:
    """People write the person before the slice, eye or visit, so the first part that differs is taken for them.

    Joining two people does little harm, while splitting one flatters the validation. Doubt is settled that way.
    """
    rests = _from_first_difference([words_of(_NOT_A_PERSON.sub(" ", folded(name))) for name in names])
    has_folders = len({name.rpartition("/")[0] for name in names}) > 1
    if not has_folders:
        rests = _without_collections(rests)
    heads = _first_words(rests)

    hints = [match[1] for name in names if (match := _HINTS_AT_PATIENT.search(folded(name)))]
    hints_are_people = len(hints) == len(names) and len(set(hints)) >= FOLDS
    is_one_person = len(hints) == len(names) and len(set(hints)) == 1
    if is_one_person or (hints_are_people and (not has_folders or len(set(heads)) < FOLDS)):
        heads = hints

    patients = [head or name for head, name in zip(heads, names, strict=True)]
    if len(set(patients)) == len(names):
        return Guess(list(names), _doubt_about_singles(names))
    return Guess(patients, _doubt_about_groups(names, patients))
