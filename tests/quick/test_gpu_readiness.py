"""What a GPU needs of the code, checked without one."""

import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from nnunet_emf import create_network
from nnunet_emf.errors import UserError
from nnunet_emf.networks import devices
from nnunet_emf.prediction import onnx_backend
from nnunet_emf.trainers import optimizer, step
from nnunet_emf.trainers.loss import DiceCrossEntropy, PyramidLoss
from nnunet_emf.trainers.paper import EMFformerPaperTrainer
from nnunet_emf.trainers.targets import Targets

NETWORKS = ["emf-small", "ppan-small"]
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique2", "equal", "index", "index_put_"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if not function.is_view:
            self.counts[function.overloadpacket.__name__] += 1
        return function(*arguments, **keywords or {})


@pytest.fixture
def make_step(monkeypatch):
    """A step as a GPU takes it, and a batch."""

    def make(name, precision=torch.bfloat16, targets=Targets(4), make_optimizer=None):  # noqa: B008
        torch.manual_seed(0)
        monkeypatch.setattr(step, "training_precision", lambda device: precision)
        monkeypatch.setattr(optimizer, "MatrixBatches", lambda shapes, device, **_: padded(shapes, device))
        network = create_network(name, 1, targets.outputs, (64, 64), deep_supervision=True)
        learner = make_optimizer(network) if make_optimizer else optimizer.MuonAdamW(network, 1e-3, 0.03)
        labels = torch.randint(3, (2, 1, 8, 8)).float().repeat_interleave(8, 2).repeat_interleave(8, 3)
        loss = PyramidLoss(DiceCrossEntropy(targets))
        return step.TrainingStep(network, loss, learner, 3.0, torch.device("cpu")), (labels - 1, labels)

    padded = partial(optimizer.MatrixBatches, pads=True, in_blocks=False)
    return make


@pytest.mark.parametrize(("name", "limit"), [("emf-small", 260), ("ppan-small", 350)])
@pytest.mark.parametrize("targets", [Targets(4), Targets(2, [[1, 2], [2]], ignore=3)])
def test_a_step_waits_for_nothing_and_does_little_outside_the_network(make_step, name, limit, targets):
    take, batch = make_step(name, targets=targets)
    take(*batch, 1e-3)
    with Operations() as whole:
        take(*batch, 1e-3)
    take.optimizer.zero_grad()
    with Operations() as inside:
        outputs = take.outputs_of(batch[0])
        torch.autograd.backward(outputs, outputs)
    assert not WAITING & set(whole.counts)
    assert whole.counts.total() - inside.counts.total() < limit


@pytest.mark.parametrize("name", NETWORKS)
def test_steps_in_bfloat16_learn(make_step, name):
    take, batch = make_step(name)
    losses = [take(*batch, 4e-3).item() for _ in range(8)]
    assert losses[-1] < losses[0] - 0.2


def test_network_and_loss_are_one_graph_that_is_never_compiled_again(make_step):
    torch.compiler.reset()
    (take, batch), counter = make_step("emf-small"), CompileCounter()
    take.compile(counter)
    for rate in (1e-3, 2e-3, 3e-3):
        take(*batch, rate)
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", NETWORKS)
def test_a_forward_pass_stays_on_the_gpu(name):
    network = create_network(name, 1, 3, (64, 64)).eval()
    saved = network.state_dict()
    with FakeTensorMode(), torch.no_grad():
        weights = {key: torch.empty(value.shape, dtype=value.dtype, device="cuda") for key, value in saved.items()}
        logits = torch.func.functional_call(network, weights, torch.empty(2, 1, 64, 96, device="cuda"))
    assert (logits.device.type, logits.shape) == ("cuda", (2, 3, 64, 96))


def paper_sgd(network):
    return EMFformerPaperTrainer.configure_optimizers(SimpleNamespace(network=network))[0]


@pytest.mark.parametrize("make_optimizer", [None, paper_sgd])
def test_a_first_step_that_overflows_is_skipped_and_the_next_is_finite(make_step, make_optimizer):
    take, batch = make_step("ppan-small", torch.float16, make_optimizer=make_optimizer)
    take.precision = torch.float32  # the scaler is under test, and float16 is slow on a processor
    before = [parameter.clone() for parameter in take.network.parameters()]
    hook = next(take.network.parameters()).register_hook(lambda gradient: gradient * torch.inf)
    take(*batch, 1e-3)
    torch.testing.assert_close(list(take.network.parameters()), before, rtol=0, atol=0)
    hook.remove()
    take(*batch, 1e-3)
    assert all(parameter.isfinite().all() for parameter in take.network.parameters())
    assert not torch.equal(next(take.network.parameters()), before[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_a_bright_scan_does_not_overflow_where_the_host_asks_for_float16(name):
    network, bright = create_network(name, 1, 3, (32, 32)).eval(), torch.randn(1, 1, 32, 32)
    bright[..., 9, 9] = 7e4
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        assert network(bright).isfinite().all()


def warn_of_an_old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


OLD_CARD = {
    "is_available": lambda: True,
    "get_arch_list": lambda: ["sm_75", "sm_90a", "compute_90"],
    "get_device_capability": lambda: (7, 0),
    "get_device_name": lambda: "V100",
}


@pytest.mark.parametrize(
    ("machine", "cause"),
    [(OLD_CARD, r"V100 \(sm_70\)"), ({"is_available": warn_of_an_old_driver}, "driver is too old")],
)
def test_a_card_that_cannot_be_used_is_explained(monkeypatch, capsys, machine, cause):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    for name, answer in machine.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    with pytest.raises(UserError, match=f"{cause}.*Install"):
        devices.choose_device("cuda")
    assert devices.choose_device(None).type == "cpu"
    assert "older CUDA" in capsys.readouterr().err


def test_an_export_never_leaves_the_gpu_in_silence(monkeypatch, capsys, released):
    """The processor's runtime stands in for one whose CUDA libraries fail to load: it falls back just so."""
    runtime = onnx_backend.import_runtime()
    start = runtime.InferenceSession
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(runtime, "preload_dlls", lambda: print("preloaded"))
    monkeypatch.setattr(runtime, "InferenceSession", lambda *parts, providers: start(*parts, providers=providers[1:]))
    with pytest.raises(UserError, match="could not start CUDA"):
        onnx_backend.OnnxBackend(released / "volume.onnx", "cuda")
    assert onnx_backend.OnnxBackend(released / "volume.onnx").batch_pixels < 1 << 22
    output = capsys.readouterr()
    assert "preloaded" in output.out and "Running on the processor" in output.err
