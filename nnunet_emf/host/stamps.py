"""What a folder of preprocessed cases was made from."""

from dataclasses import asdict
from pathlib import Path

from nnunet_emf.host import folders
from nnunet_emf.host.contents import REFERENCES, Contents, json_digest, meaning_of, raw_contents, reference_digests
from nnunet_emf.system.files import read_json, write_json

# nnU-Net allows no other files among the cases. It removes the whole folder when it preprocesses again.
_STAMP = "emf_source/stamp.json"


def write_stamp(cases: Path, contents: Contents, plans: str | None = None) -> None:
    (cases / _STAMP).parent.mkdir(exist_ok=True)
    write_json(cases / _STAMP, {"contents": asdict(contents), "plans": plans})


def stamped_plans(cases: Path) -> str | None:
    return read_json(cases / _STAMP)["plans"] if (cases / _STAMP).is_file() else None


def plans_digest(dataset: str, plans: str, configuration: str) -> str | None:
    """Of one configuration as it is now, with those that it inherits from. None if there are no such plans."""
    file = folders.preprocessed(dataset) / f"{plans}.json"
    unused = read_json(file)["configurations"] if file.is_file() else {}
    if configuration not in unused:
        return None
    chain = [unused.pop(configuration)]
    while chain[-1].get("inherits_from") in unused:
        chain.append(unused.pop(chain[-1]["inherits_from"]))
    return json_digest(chain)


def cases_folder(dataset: str, plans: str, configuration: str) -> Path | None:
    """None if nothing was planned under these names."""
    base = folders.preprocessed(dataset)
    if not (base / f"{plans}.json").is_file() or not (base / "dataset.json").is_file():
        return None
    name = read_json(base / f"{plans}.json")["configurations"].get(configuration, {}).get("data_identifier")
    return base / name if name else None


def stored_contents(dataset: str, cases: Path) -> Contents:
    """Cases from nnU-Net's own preprocessor or an older release have no stamp, so their images are not known."""
    if (cases / _STAMP).is_file():
        return Contents(**read_json(cases / _STAMP)["contents"])
    description = read_json(folders.preprocessed(dataset) / "dataset.json")
    references = reference_digests(dataset, description["file_ending"])
    labels = {file.stem: references.get(file.stem, "") for file in cases.glob("*.pkl")}
    return Contents(meaning_of(description), {}, labels)


def changes_since_preprocessing(dataset: str, cases: Path) -> list[str]:
    """Nothing where the raw set is not at hand."""
    raw = raw_contents(dataset)
    if raw is None:
        return []
    references = reference_digests(dataset, raw.description["file_ending"])
    copies = Contents({}, {}, {name: references.get(name, "") for name in raw.labels})
    return stored_contents(dataset, cases).changes_to(raw) or copies.changes_to(raw)


def drop_outdated_references(dataset: str, raw: Contents) -> None:
    """nnU-Net copies a label again only if its file time is later, and keeps those of removed cases."""
    ending = raw.description["file_ending"]
    for name, digest in reference_digests(dataset, ending).items():
        if raw.labels.get(name) != digest:
            (folders.preprocessed(dataset) / REFERENCES / f"{name}{ending}").unlink()
