"""One page of overlays, with the most doubtful case first. It has no script, and loads only the overlays."""

import os
from collections.abc import Mapping, Set
from html import escape
from urllib.parse import quote

from nnunet_emf.images.mask_formats import NamedMask
from nnunet_emf.images.overlay import OVERLAY
from nnunet_emf.measures.findings import Findings, worst_first
from nnunet_emf.measures.structures import Measurement

_CLASSES_SHOWN_AT_ONCE = 6
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Masks to check</title>
<style>
body { margin: 1.5rem; font: 15px/1.4 system-ui, sans-serif; color: #1c1c1c; background: #f4f4f4 }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)) }
article { padding: .7rem; border: 2px solid #ddd; border-radius: 6px; background: white; overflow-wrap: anywhere }
article.flagged { border-color: #b3261e }
h2 { margin: 0 0 .4rem; font-size: 1rem }
img { display: block; width: 100%; aspect-ratio: 1; object-fit: contain; background: black }
p { margin: .4rem 0 }
.flag { color: #b3261e }
table { width: 100% }
td + td { text-align: right; white-space: nowrap }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
</style>
<h1>Masks to check</h1>
"""


def review_page(cases: Mapping[str, Findings], overlaid: Set[str]) -> bytes:
    flagged = sum(bool(findings.flags) for findings in cases.values())
    introduction = (
        f"<p>Flagged: {flagged} of {len(cases)}. Flagged cases come first, and then the others by rising confidence. "
        "A volume is shown by its fullest slice, and a cine by its first frame.</p>"
    )
    cards = [_card(case, cases[case], case in overlaid) for case in worst_first(cases)]
    return "\n".join([_HEAD, introduction, "<main>", *cards, "</main>"]).encode(errors="backslashreplace")


def _card(case: str, findings: Findings, has_overlay: bool) -> str:
    parts = [f'<article class="{"flagged" if findings.flags else "plain"}">', f"<h2>{escape(case)}</h2>"]
    if has_overlay:
        link = quote(os.fsencode(f"./{case}{OVERLAY}"))
        parts.append(f'<a href="{link}"><img src="{link}" alt="The mask on its image" loading="lazy"></a>')
    else:
        parts.append("<p>No overlay shows this mask.</p>")
    if findings.confidence is not None:
        parts.append(f"<p>Confidence <b>{findings.confidence:.3f}</b></p>")
    parts += [f'<p class="flag">{escape(flag[0].upper() + flag[1:])}.</p>' for flag in findings.flags]
    rows = [_class_row(each) for each in findings.measurements if each.frame in (None, 1)]
    table = f"<table>{''.join(rows)}</table>"
    if len(rows) > _CLASSES_SHOWN_AT_ONCE:
        table = f"<details><summary>{len(rows)} classes</summary>{table}</details>"
    return "".join([*parts, table, "</article>"])


def _class_row(measurement: Measurement) -> str:
    if measurement.volume_ml is not None:
        size = f"{measurement.volume_ml:,.2f} mL"
    elif measurement.area_mm2 is not None:
        size = f"{measurement.area_mm2:,.1f} mm\N{SUPERSCRIPT TWO}"
    else:
        size = f"{measurement.voxels:,} pixels"
    swatches = "".join(f'<i style="background: rgb{NamedMask.colour(value)}"></i>' for value in measurement.values)
    return f"<tr><td>{swatches}{escape(measurement.name)}</td><td>{size}</td></tr>"
