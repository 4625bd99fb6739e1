"""The classes that a mask is measured by."""

from collections.abc import Mapping, Sequence

from nnunet_emf.pipeline.spec import Labels, ModelSpec, flatten

ClassValues = Mapping[str, Sequence[int]]
"""Each class's name with its values in a mask. A region has several, and may share them with another."""


def class_values(labels: Labels, label_values: Sequence[int] | None = None) -> dict[str, list[int]]:
    """From the labels of a dataset.json, without background and the ignore label, and in the user's own values."""
    classes = {}
    for name, entry in labels.items():
        members = flatten(entry)
        if name != "ignore" and members != [0]:
            classes[name] = [label_values[label] for label in members] if label_values else members
    return classes


def value_names(spec: ModelSpec) -> dict[int, str]:
    """A name for each value in a model's masks. A region's own value marks only what later regions leave of it."""
    classes = class_values(spec.labels, spec.label_values)
    if not spec.regions_class_order:
        return {values[0]: name for name, values in classes.items()}
    names = {}
    regions = list(classes.items())
    for index, (label, (name, values)) in enumerate(zip(spec.regions_class_order, regions, strict=True)):
        covering = [other for other, others in regions[index + 1 :] if set(others) & set(values)]
        value = spec.label_values[label] if spec.label_values else label
        names[value] = f"{name} without {covering[0]}" if covering else name
    return names
