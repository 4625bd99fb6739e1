"""The table and the page that cover a whole output folder, whichever runs and shards filled it."""

from contextlib import suppress
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.images.overlay import OVERLAY
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.mask_files import case_name, measure_file, recorded_classes
from nnunet_emf.measures.table import measurements_csv
from nnunet_emf.system.ledger import Ledger, Origin
from nnunet_emf.system.locks import locked

TABLE, PAGE = "measurements.csv", "review.html"
_CHANGED = "the mask was changed after prediction"


def update_overview(ledger: Ledger, wants_page: bool, overwrite: bool) -> list[str]:
    """Returns a message for each of the two files that had to be kept. An earlier page is always brought up to date."""
    if not ledger.records.is_dir():
        return []
    problems = []
    # Whichever run comes last here sees the masks of all the others.
    with locked(ledger.records / "overview.lock"):
        cases, overlaid = _collect(ledger)
        contents = {TABLE: measurements_csv(cases)}
        if wants_page or ledger.untouched(ledger.folder / PAGE):
            from nnunet_emf.prediction.review import review_page

            contents[PAGE] = review_page(cases, overlaid)
        for name, content in contents.items():
            try:
                _write(ledger, ledger.folder / name, content, overwrite)
            except (UserError, OSError) as error:
                problems.append(str(error))
    return problems


def _write(ledger: Ledger, path: Path, content: bytes, overwrite: bool) -> None:
    if ledger.untouched(path) and path.read_bytes() == content:
        return
    with ledger.writing({path: Origin()}, overwrite) as unfinished:
        unfinished[path].write_bytes(content)


def _collect(ledger: Ledger) -> tuple[dict[str, Findings], set[str]]:
    """The findings for each case's latest mask, and the cases whose overlay shows that mask."""
    cases: dict[str, Findings] = {}
    scans: dict[str, str] = {}
    overlaid = set()
    masks = [(path, entry) for path in ledger.outputs() for entry in ledger.entries(path)[:1] if entry.details]
    for mask, latest in sorted(masks, key=lambda each: each[0].stat().st_mtime_ns, reverse=True):
        case = case_name(mask, ledger.folder)
        if scans.get(case) == latest.origin.scan:  # the same scan's mask in another format
            continue
        if case in scans:
            case = mask.relative_to(ledger.folder).as_posix()
        scans[case] = latest.origin.scan
        entry = ledger.seems_untouched(mask)
        cases[case] = Findings.from_json(entry.details) if entry else _measure_again(ledger, mask)
        overlay = ledger.folder / f"{case}{OVERLAY}"
        if entry and overlay.is_file() and any(each.origin.scan == scans[case] for each in ledger.entries(overlay)[:1]):
            overlaid.add(case)
    return dict(sorted(cases.items())), overlaid


def _measure_again(ledger: Ledger, mask: Path) -> Findings:
    """The recorded figures no longer hold."""
    with suppress(UserError):
        return Findings(measure_file(mask, recorded_classes(ledger, mask)), None, [_CHANGED])
    return Findings([], None, [f"{_CHANGED}, and needs `nnunet-emf measure`"])
