"""All that is known of one case's mask."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from nnunet_emf.errors import listing
from nnunet_emf.measures.cardiac import CardiacFunction, function_of_cine
from nnunet_emf.measures.structures import Measurement

_FLAGGED_NAMED, _OTHERS_NAMED = 10, 3


@dataclass(frozen=True)
class Findings:
    measurements: list[Measurement]
    """One for each class, and in a cine for each frame and class."""
    confidence: float | None
    """From 0 to 1. Only the model that made a mask can give it."""
    flags: list[str]
    """The reasons, if any, to check the mask."""
    model: str = field(default="", kw_only=True)
    """For a file from `predict`, the start of its model's checksum: a folder may hold the masks of several models."""

    @property
    def cardiac(self) -> CardiacFunction | None:
        """For a cine whose classes are a heart's."""
        return function_of_cine(self.measurements)

    def to_json(self) -> str:
        return json.dumps([self.measurements, self.confidence, self.flags, self.model])

    @staticmethod
    def from_json(text: str) -> Findings:
        measurements, confidence, flags, model = json.loads(text)
        return Findings([Measurement(*each) for each in measurements], confidence, flags, model=model)


def worst_first(cases: Mapping[str, Findings]) -> list[str]:
    """Flagged cases come before the others, and each group starts with its lowest confidence."""
    return sorted(cases, key=lambda case: (not cases[case].flags, cases[case].confidence or 0, case))


def check_first(cases: Mapping[str, Findings]) -> str:
    """Names the flagged cases with their reasons or, where there are few, the least confident ones too."""
    flagged = sum(bool(findings.flags) for findings in cases.values())
    lines = []
    for case in worst_first(cases)[: min(max(flagged, _OTHERS_NAMED), _FLAGGED_NAMED)]:
        lines.append("; ".join([f"{case}: confidence {cases[case].confidence:.2f}", *cases[case].flags]))
    return listing(f"Check first ({flagged} of {len(cases)} flagged):", lines)
