"""A methods paragraph for a paper, made from what the models were trained with."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

from nnunet_emf.report.models import Model, Recipe, Study

_PACKAGES = ("nnunet-emf", "nnunetv2", "torch", "numpy", "scipy")
_NNUNET = (
    "Isensee F, Jaeger PF, Kohl SAA, Petersen J, Maier-Hein KH. nnU-Net: a self-configuring method for deep "
    "learning-based biomedical image segmentation. Nature Methods 18(2), 203-211, 2021."
)
_NETWORKS = {
    "EMFformer": (
        "EMF-former",
        "Hao Z, Quan H, Lu Y. EMF-former: an efficient and memory-friendly transformer for medical image "
        "segmentation. MICCAI 2024.",
    ),
    "PPAN": (
        "the pyramid predictive attention network (PPAN)",
        "Yang T, Yoshimura Y, Morita A, Namiki T, Nakaguchi T. Pyramid predictive attention network for medical "
        "image segmentation. IEICE Transactions on Fundamentals E102.A(9), 1225-1234, 2019.",
    ),
}
_NORMALISATIONS = {
    "ZScoreNormalization": "standardised to zero mean and unit variance in each image",
    "CTNormalization": "clipped to the 0.5th and 99.5th percentiles of the training foreground and standardised",
    "RescaleTo01Normalization": "scaled to the range 0 to 1 in each image",
    "NoNormalization": "left as they were",
}
_STRETCH = "CT contrast was stretched around the foreground's median by an inverse hyperbolic sine."


def versions() -> dict[str, str]:
    return {package: version(package) for package in _PACKAGES} | {"python": platform.python_version()}


def _cite(reference: str, references: list[str]) -> str:
    if reference not in references:
        references.append(reference)
    return f"[{references.index(reference) + 1}]"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _by(values: Sequence[float]) -> str:
    return " x ".join(f"{value:.3g}" if value % 1 else f"{value:.0f}" for value in values)


def _start_sentences(recipe: Recipe) -> list[str]:
    if recipe.is_fine_tuned:
        return ["It was fine-tuned from an earlier model of the same design."]
    if recipe.backbone:
        return [f"Its early levels started from the ImageNet weights of timm's {recipe.backbone}."]
    return []


def _model_sentences(model: Model, references: list[str]) -> list[str]:
    recipe = model.recipe
    assert recipe is not None
    if recipe.network in _NETWORKS:
        name, paper = _NETWORKS[recipe.network]
        network = f"a network based on {name} {_cite(paper, references)}, as implemented in nnunet-emf"
    else:
        network = f"a {recipe.network} network"
    size = f", with {model.cost['parameters'] / 1e6:.2f} million parameters" if "parameters" in model.cost else ""
    schemes = [
        _NORMALISATIONS.get(scheme, f"normalised by {scheme}") for scheme in dict.fromkeys(recipe.normalisations)
    ]
    is_picture = any(case.is_picture for case in model.cases)
    if not recipe.spacing:
        resampling = ", and images were scaled to a common size"
    else:
        resampling = "" if is_picture else f", and images were resampled to {_by(recipe.spacing)} mm"
    folds = _counted(len(model.curves), "cross-validation fold")
    context = f", on each slice with {recipe.neighbours} neighbouring slices" if recipe.neighbours else ""
    return [
        f"The model {model.name} is {network}{size}, and works in {len(recipe.patch_size)}D{context}.",
        *_start_sentences(recipe),
        f"Intensities were {', or '.join(schemes)}{resampling}.",
        *([_STRETCH] if recipe.is_stretched else []),
        f"It was trained within nnU-Net {_cite(_NNUNET, references)} on patches of {_by(recipe.patch_size)} in "
        f"batches of {recipe.batch_size}, for {model.cost['minutes']:.1f} minutes a fold on average.",
        f"It was evaluated on the held-out cases of {folds}, before post-processing.",
    ]


def methods(study: Study, unit: str) -> dict[str, str | list[str]]:
    """The text, and the references that its numbers stand for."""
    references: list[str] = []
    cases = {case.pair.name: study.patient(case) for model in study.models for case in model.cases}
    source = f" (data: {study.reference})" if study.reference else ""
    sentences = [
        f"Segmentation was evaluated on {_counted(len(cases), 'case')} from "
        f"{_counted(len(set(cases.values())), 'patient')}{source}."
    ]
    for model in study.models:
        sentences += _model_sentences(model, references) if model.recipe else []
    sentences.append(
        "We report the Dice coefficient, the intersection over union, the 95th percentile of the Hausdorff distance "
        f"and the normalised surface distance at {study.tolerance:g} {unit}. They are averaged over cases and then "
        "over classes, with 95% confidence intervals from resampling patients."
    )
    if len(study.models) > 1:
        sentences.append(
            "Models were compared by Wilcoxon's signed-rank test on the patients' mean Dice, without correction for "
            "the number of comparisons."
        )
    used = versions()
    sentences.append(
        f"The evaluation used nnunet-emf {used['nnunet-emf']}, nnU-Net {used['nnunetv2']} "
        f"{_cite(_NNUNET, references)} and PyTorch {used['torch']}."
    )
    return {"text": " ".join(sentences), "references": references}
