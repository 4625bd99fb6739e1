"""Training, nnUNetv2_predict, Predictor and an export hand the network one tensor, and get one result back."""

import pickle
import shutil
from functools import partial

import numpy as np
import onnx
import pytest
import studies
import torch
from samples import Home, edit_json, load_json, pixels, shorten_stock_training

from nnunet_emf import Predictor
from nnunet_emf.host.properties import source_of
from nnunet_emf.host.stored_cases import StoredCases
from nnunet_emf.images.formats import read_mask
from nnunet_emf.pipeline.tiles import centred
from nnunet_emf.prediction.onnx_backend import import_runtime

NAMES = [f"case{number}" for number in range(studies.CASES)]
OWN_MODELS = {
    "noisy photographs": (studies.noisy_photographs, "PPANPlanner", "PPANTrainer", "PPANPlans"),
    "CT on stock plans": (studies.ct_in_air, "ExperimentPlanner", "EMFformerTrainer", "nnUNetPlans"),
    "masked sagittal MRI": (studies.masked_sagittal_mri, "EMFformerPlanner", "EMFformerTrainer", "EMFformerPlans"),
}


def record_network_inputs(file):
    """In a command's process: appends every batch that the whole network receives to `file`."""

    def record(module, inputs):
        if hasattr(module, "encoder") and hasattr(module, "decoder") and inputs:
            with file.open("ab") as stream:
                np.save(stream, inputs[0].numpy())

    torch.nn.modules.module.register_module_forward_pre_hook(record)


def record_training_slices(file):
    from nnunet_emf.trainers.trainers import LightTrainer

    def record(trainer):
        store = trainer.slice_store(NAMES)
        slices = {name: [store.context(name, z) for z in range(store.index(name).shape[0])] for name in NAMES}
        file.write_bytes(pickle.dumps(slices))

    LightTrainer.start_at_priors = record


def host_prediction(study, model, *options):
    """The patches that nnUNetv2_predict gave the network, in the order of the cases. The masks lie in `host`."""
    file = study.home.root / "patches.npy"
    trainer, plans, _ = model.name.split("__")
    arguments = ("-d", 1, "-c", "2d", "-tr", trainer, "-p", plans, "-f", "all", "-device", "cpu", "-npp", 0, "-nps", 0)
    files = ("-i", study.images, "-o", study.home.root / "host", "--save_probabilities", "--disable_tta")
    study.home.run("nnUNetv2_predict", *files, *arguments, *options, prepare=partial(record_network_inputs, file))
    with file.open("rb") as stream:
        return np.concatenate([np.load(stream) for _ in iter(lambda: stream.peek(1), b"")])


def own_prediction(study, model):
    """By case: the patches, and the result."""
    predictor, patches, results = Predictor(model, mirror=False), {}, {}
    network = predictor.tiler.network
    for name in NAMES:
        tiles = patches[name] = []

        def in_order(stream, tiles=tiles):
            for tile in stream:
                tiles.append(np.array(tile))
                yield network(tiles[-1][None])[0]

        predictor.tiler._predict = in_order
        results[name] = predictor.predict(study.files(name), probabilities=True)
    return patches, results


def saved_probabilities(folder, name):
    """nnU-Net's .npz, which is in its reader's axis order, on the scan's own grid."""
    properties = pickle.loads((folder / f"{name}.pkl").read_bytes())
    return source_of(properties)[1].undo(np.load(folder / f"{name}.npz")["probabilities"])


def assert_same_as_host(study, model, host_patches):
    patches, results = own_prediction(study, model)
    np.testing.assert_allclose(np.concatenate(list(patches.values())), host_patches, atol=2e-4)
    for name, result in results.items():
        theirs = saved_probabilities(study.home.root / "host", name)
        # nnU-Net adds up its tiles in float16, which is coarse at their corners.
        difference = np.abs(result.probabilities.reshape(theirs.shape) - theirs)
        assert np.quantile(difference, 0.98) < 0.005
        mask = read_mask(study.home.root / "host" / f"{name}{study.ending}").voxels
        assert np.mean(mask.ravel() == result.labels.ravel()) > 0.99


@pytest.fixture(scope="module", params=OWN_MODELS)
def trained(request, tmp_path_factory):
    make, planner, trainer, plans = OWN_MODELS[request.param]
    study = make(Home(tmp_path_factory.mktemp("parity")))
    study.plan(planner)
    recording = partial(record_training_slices, study.home.root / "slices.pkl")
    study.home.train(1, "all", trainer, "-p", plans, "--npz", prepare=recording, nnUNet_emf_size="tiny")
    model = study.home.results / study.raw.name / f"{trainer}__{plans}__2d"
    study.home.run("nnunet-emf", "export", "-m", model, "-o", study.home.root / "model.onnx")
    return study, model


def test_predictor_and_export_match_nnunetv2_predict(trained):
    study, model = trained
    host_patches = host_prediction(study, model)
    for source in (model, study.home.root / "model.onnx"):
        assert_same_as_host(study, source, host_patches)


def test_training_sees_what_prediction_sees(trained):
    study, model = trained
    patches, results = own_prediction(study, model)
    compared = 0
    for name, slices in pickle.loads((study.home.root / "slices.pkl").read_bytes()).items():
        stacks, tiles = np.array([np.concatenate(each) for each in slices]), np.array(patches[name])
        if len(tiles) == len(stacks):  # one tile holds each slice
            inside = tuple(map(centred, stacks.shape[2:], tiles.shape[2:], strict=True))
            np.testing.assert_allclose(tiles[:, :, *inside], stacks, atol=1e-5)
            compared += 1
        validated = saved_probabilities(model / "fold_all/validation", name)
        np.testing.assert_allclose(results[name].probabilities.reshape(validated.shape), validated, atol=1e-4)
    assert compared >= 4


def test_labels_alone_are_those_of_the_probabilities(trained):
    """Without probabilities, both commands enlarge each class only where it may win."""
    study, model = trained
    study.home.predict(model, study.images, study.home.root / "labels", "-f", "all")
    predictor = Predictor(model)
    for name, result in own_prediction(study, model)[1].items():
        assert np.mean(predictor.predict(study.files(name)).labels == result.labels) > 0.9999
        mask = read_mask(study.home.root / "labels" / f"{name}{study.ending}").voxels
        assert np.mean(mask.ravel() == result.labels.ravel()) > 0.995


@pytest.mark.parametrize("trained", ["noisy photographs"], indirect=True)
def test_the_steps_inside_a_photograph_export_are_the_pipelines(trained):
    study, model = trained
    graph = onnx.load(study.home.root / "model.onnx")
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info("network_input"))
    session = import_runtime().InferenceSession(graph.SerializeToString())
    patches, results = own_prediction(study, model)
    for name in NAMES:
        mask, given = session.run(["mask", "network_input"], {"pixels": pixels(study.files(name)[0])})
        np.testing.assert_allclose(given, patches[name], atol=2e-3)
        assert np.mean(mask == results[name].labels) > 0.999


def as_bytes(values):
    return (values * 255).astype(np.uint8)


STOCK_STUDIES = {
    "scans that shrink and grow": studies.ct_in_air,
    "masked and transposed": studies.masked_sagittal_mri,
    "16-bit": partial(studies.pictures, channels=["grey"], encode=lambda v: [(v[..., 0] * 900).astype(np.uint16)]),
    "four channels": partial(studies.pictures, channels="RGBA", encode=lambda v: [as_bytes(v)]),
    "three files": partial(studies.pictures, channels="abc", encode=lambda v: [as_bytes(v[..., n]) for n in range(3)]),
    "TIFF stacks": studies.tiff_stacks,
}


@pytest.mark.parametrize("kind", STOCK_STUDIES)
def test_a_stock_model_gets_the_hosts_tensor(home, kind):
    study = STOCK_STUDIES[kind](home)
    study.plan()
    plans = home.preprocessed / study.raw.name / "nnUNetPlans.json"

    def narrow(content):
        configuration = content["configurations"]["2d"]
        network = configuration["architecture"]["arch_kwargs"]
        configuration["batch_size"], network["features_per_stage"] = 2, [4] * network["n_stages"]

    edit_json(plans, narrow)
    home.train(1, "all", "nnUNetTrainer", prepare=partial(shorten_stock_training, validates=False), nnUNet_n_proc_DA=0)
    model = home.results / study.raw.name / "nnUNetTrainer__nnUNetPlans__2d"
    assert_same_as_host(study, model, host_prediction(study, model))
    home.run("nnunet-emf", "predict", "-m", model, "-i", study.images, "-o", home.root / "masks")
    assert sorted(file.name for file in (home.root / "masks").glob(f"*{study.ending}")) == [
        name + study.ending for name in NAMES
    ]


def test_tiff_stacks_train_and_are_reported_and_predicted(home):
    study = studies.tiff_stacks(home)
    home.run("nnunet-emf", "run", 1, "--folds", 0, "--minutes", 0.02, "--size", "tiny")
    (model,) = home.results.glob("*/*__2d")
    (reported,) = load_json(model.parent / "report.json")["models"]
    summary = load_json(model / "fold_0/validation/summary.json")
    assert reported["overall"]["mean"]["dice"]["mean"] == pytest.approx(summary["foreground_mean"]["Dice"])
    shutil.rmtree(model / "crossval_results_folds_0")  # the validation's masks have no post-processing
    home.run("nnunet-emf", "predict", "-m", model, "-i", study.images, "-o", home.root / "masks")
    for validated in model.glob("fold_0/validation/*.tif"):
        np.testing.assert_array_equal(
            read_mask(home.root / "masks" / validated.name).voxels, read_mask(validated).voxels
        )


def test_the_stock_cases_stand_in_where_the_raw_data_is_absent(home):
    study = studies.ct_in_air(home)
    study.plan()
    study.images = study.images.rename(home.root / "images")
    shutil.rmtree(study.raw)
    home.train(1, "all", "PPANTrainer", prepare=partial(record_training_slices, home.root / "slices.pkl"))
    assert Predictor(home.results / study.raw.name).spec.normalizers[0].stretch
    patches, _ = own_prediction(study, home.results / study.raw.name)
    slices = pickle.loads((home.root / "slices.pkl").read_bytes())
    for name in ("case0", "case3", "case4"):
        stacks, tiles = np.array([np.concatenate(each) for each in slices[name]]), np.array(patches[name])
        assert len(tiles) % len(stacks) == 0
        if len(tiles) == len(stacks):
            inside = tuple(map(centred, stacks.shape[2:], tiles.shape[2:], strict=True))
            assert np.abs(tiles[:, :, *inside] - stacks).mean() < 0.03


def test_the_papers_plans_stretch_the_slices_of_a_transposed_volume(home):
    study = studies.masked_sagittal_mri(home)
    study.plan("EMFformerPaperPlanner", nnUNet_emf_preset="emf-small")
    cases = StoredCases(home.preprocessed / study.raw.name / "EMFformerPaperPlans_2d")
    _, depth, *sides = cases.open("case0")[0].shape
    # The blank border is cropped from a slice of 256 x 256.
    assert depth == 8
    assert all(150 < side <= 256 for side in sides)
