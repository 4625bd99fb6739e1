"""The contract that every network keeps, and the papers' sizes."""

import pytest
import torch

from nnunet_emf import create_network
from nnunet_emf.networks.building import all_presets, build_network
from nnunet_emf.networks.cost import measure_cost
from nnunet_emf.networks.emf import EMFConfig

PRESETS = all_presets()
PATCH = (37, 70)


def narrow(name, channels=2, classes=3, patch=PATCH, deep_supervision=False, seed=0):
    """The preset's own structure at a width that is quick to test."""
    torch.manual_seed(seed)
    config = PRESETS[name]
    if isinstance(config, EMFConfig):
        changes = {
            "widths": [4 * max(heads, 2) for heads in config.heads],
            "depths": [1] * len(config.depths),
            "head_width": 16,
        }
    else:
        changes = {"widths": [8] * len(config.widths), "bottom_width": 64}
    return create_network(name, channels, classes, patch, deep_supervision, **changes)


def trained(network):
    """With statistics and weights away from their first values, which would hide a wrong fold."""
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    network.train()(3 * torch.randn(4, 2, *PATCH) + 1)
    return network.eval()


@pytest.mark.parametrize("name", PRESETS)
class TestContract:
    @pytest.mark.parametrize(("channels", "patch"), [(1, (37, 70)), (2, (64, 64)), (3, (33, 33)), (4, (96, 40))])
    def test_shapes_with_and_without_deep_supervision(self, name, channels, patch):
        network, x = narrow(name, channels, 3, patch, deep_supervision=True).eval(), torch.randn(2, channels, *patch)
        outputs = network(x)
        assert outputs[0].shape == (2, 3, *patch)
        widths = [output.shape[-1] for output in outputs]
        assert widths == sorted(set(widths), reverse=True)
        network.decoder.deep_supervision = False
        torch.testing.assert_close(network(x), outputs[0])

    def test_every_parameter_has_a_gradient(self, name):
        network = narrow(name, deep_supervision=True).eval()  # in training, a norm cancels the bias before it
        sum(output.square().mean() for output in network(torch.randn(2, 2, *PATCH))).backward()
        assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []

    def test_evaluation_follows_weights_that_are_edited_in_place(self, name):
        x, network = torch.randn(1, 2, *PATCH), narrow(name).eval()
        source = trained(narrow(name, deep_supervision=True, seed=1))
        with torch.no_grad():
            network(x)
            for ours, theirs in zip(network.state_dict().values(), source.state_dict().values(), strict=True):
                ours.data.copy_(theirs)
            torch.testing.assert_close(network(x), source(x)[0])

    def test_autocast(self, name):
        network, x = trained(narrow(name)), torch.randn(2, 2, *PATCH)
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            rough = network(x)
        with torch.no_grad():
            exact = network(x)
        assert (rough.float() - exact).abs().mean() < 0.1 * exact.abs().mean()


@pytest.mark.parametrize("name", ["emf-paper", "emf-small", "ppan-v4", "ppan-small"])
def test_compiles_as_one_graph(name):
    torch.compiler.reset()
    network, x = narrow(name, deep_supervision=True), torch.randn(2, 2, *PATCH)
    torch.testing.assert_close(torch.compile(network, fullgraph=True, backend="eager")(x), network(x))


def test_a_planned_emf_former_grows_no_faster_than_its_input():
    """As the paper has it, each pair of heads squares the signal, and a long training can overflow."""
    torch.manual_seed(0)
    config = PRESETS["emf-small"].fitted(1, 5, int, None)
    network, x = build_network(config, 1, 2, (48, 48), False).eval(), torch.randn(1, 1, 48, 48)
    with torch.no_grad():
        bright, brighter = (network(gain * x).abs().max() for gain in (1e6, 1e8))
    assert brighter / bright == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(("levels", "stages"), [(3, 1), (4, 2), (5, 2)])
def test_a_planned_emf_former_keeps_the_papers_blocks_at_its_coarsest_levels(levels, stages):
    config = PRESETS["emf-small"].fitted(2, levels, int, None)
    encoder = build_network(config, 1, 2, (64, 64), False).encoder
    kinds = [{type(part).__name__ for part in level.modules()} for level in encoder]
    has_blocks = [{"DSPConv", "SerialVectorAttention"} <= level for level in kinds]
    assert has_blocks == [False] * (levels - stages) + [True] * stages


def parameters(name, classes):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in create_network(name, 3, classes, (256, 256)).parameters())


@pytest.mark.parametrize(
    ("design", "size"), [(4, 14_405_632), (5, 14_391_296), (6, 15_407_104), (8, 9_744_384), (9, 9_724_928)]
)
def test_ppan_designs_have_the_papers_bytes(design, size):
    assert 4 * parameters(f"ppan-v{design}", 1) == size


def test_ppan_designs_with_the_open_top_block_are_close():
    sizes = {1: 14_527_448, 2: 14_521_816, 3: 35_474_392, 7: 15_528_920}
    built = {design: 4 * parameters(f"ppan-v{design}", 1) for design in sizes}
    assert built == pytest.approx(sizes, rel=0.01)
    assert [built[design] - built[1] for design in (2, 3, 7)] == [sizes[design] - sizes[1] for design in (2, 3, 7)]


@pytest.mark.parametrize(
    ("name", "millions", "tolerance"),
    [
        ("emf-segformer", 23.34, 0.002),
        ("emf-dsp", 21.17, 0.05),
        ("emf-vaa", 19.94, 0.01),
        ("emf-vaa-smha", 18.19, 0.01),
        ("emf-dsp-vaa", 18.75, 0.01),
        ("emf-shuffle", 17.04, 0.01),
        ("emf-swift", 17.01, 0.01),
    ],
)
def test_emf_ablations_are_near_table_2(name, millions, tolerance):
    assert parameters(name, 4) == pytest.approx(millions * 1e6, rel=tolerance)


def test_emf_former_is_the_papers_size():
    assert parameters("emf-paper", 4) == pytest.approx(17.34e6, rel=0.03)


def test_cost_counts_multiply_adds():
    cost = measure_cost(torch.nn.Conv2d(3, 5, 3, padding=1), (3, 10, 20))
    assert (cost.parameters, cost.operations) == (3 * 5 * 9 + 5, 3 * 5 * 9 * 200)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="ppan-v4"):
        create_network("ppan", 1, 2, (64, 64))
