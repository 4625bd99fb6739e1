"""ONNX steps around the network that take a photograph's bytes to its mask, as the pipeline does in Python."""

import numpy as np
import onnx
import onnx.compose
import onnx.parser

from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.pipeline.tiles import mirror_flips
from nnunet_emf.prediction.onnx_backend import BOX, LOGITS, MASK, PATCHES, PIXELS, SCORES

_NETWORK_INPUT = "network_input"


def fits_one_patch(spec: ModelSpec) -> bool:
    """Whether every photograph, at any size and shape, is one pass of the network."""
    plain = all(each == Normalizer("z-score") for each in spec.normalizers)
    return (
        spec.scaling == "long side"
        and spec.takes_colour
        and plain
        and max(spec.painted_labels) <= 255
        and round(1 / spec.spacing[0]) <= min(spec.patch_size)
    )


def _ints(*values: int) -> str:
    return f"Constant<value_ints = [{', '.join(map(str, values))}]>()"


def _flip(source: str, axes: tuple[int, ...], name: str) -> str:
    if not axes:
        return f"{name} = Identity({source})"
    return f"""
        {name}_axes = {_ints(*axes)}
        {name}_back = {_ints(*[-1] * len(axes))}
        {name}_end = {_ints(*[-(2**31)] * len(axes))}
        {name} = Slice({source}, {name}_back, {name}_end, {name}_axes, {name}_back)"""


def _before(spec: ModelSpec, flips: list[tuple[int, ...]]) -> str:
    mirrored = "\n".join(_flip("padded", axes, f"view{index}") for index, axes in enumerate(flips))
    return f"""
        zero = {_ints(0)}
        one = {_ints(1)}
        two = {_ints(2)}
        zeros = {_ints(0, 0)}
        axes01 = {_ints(0, 1)}
        axes12 = {_ints(1, 2)}
        axes23 = {_ints(2, 3)}
        patch = {_ints(*spec.patch_size)}
        size = Shape<end = 2>({PIXELS})

        row_peaks = ReduceMax<keepdims = 0>({PIXELS}, axes12)
        column_colours = ReduceMax<keepdims = 0>({PIXELS}, zero)
        column_peaks = ReduceMax<keepdims = 0>(column_colours, one)
        row_levels = Cast<to = 1>(row_peaks)
        column_levels = Cast<to = 1>(column_peaks)
        rows = Sign(row_levels)
        columns = Sign(column_levels)
        top = ArgMax(rows)
        left = ArgMax(columns)
        bottom = ArgMax<select_last_index = 1>(rows)
        right = ArgMax<select_last_index = 1>(columns)
        start = Concat<axis = 0>(top, left)
        last = Concat<axis = 0>(bottom, right)
        stop = Add(last, one)
        {BOX} = Concat<axis = 0>(start, stop)
        cropped = Slice({PIXELS}, start, stop, axes01)
        extent = Sub(stop, start)

        extent_float = Cast<to = 11>(extent)
        size_float = Cast<to = 11>(size)
        long_side = ReduceMax(size_float)
        side = Constant<value = double {{{round(1 / spec.spacing[0])}.0}}>()
        stretched = Mul(extent_float, side)
        exact = Div(stretched, long_side)
        rounded = Round(exact)
        whole = Cast<to = 7>(rounded)
        planned = Max(whole, one)
        planes = Transpose<perm = [2, 0, 1]>(cropped)
        batch = Unsqueeze(planes, zero)
        floats = Cast<to = 1>(batch)
        leading = {_ints(1, 3)}
        planned_shape = Concat<axis = 0>(leading, planned)
        small = Resize<mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1>(
            floats, , , planned_shape)
        mean_colour = ReduceMean(floats, axes23)
        deviations = Sub(floats, mean_colour)
        squares = Mul(deviations, deviations)
        row_axis = {_ints(3)}
        row_variances = ReduceMean(squares, row_axis)
        variance = ReduceMean(row_variances, two)
        spread = Sqrt(variance)
        least = Constant<value_float = 1e-8>()
        scale = Max(spread, least)
        centred = Sub(small, mean_colour)
        normal = Div(centred, scale)

        spare = Sub(patch, planned)
        before = Div(spare, two)
        after = Sub(spare, before)
        margins = Concat<axis = 0>(zeros, before, zeros, after)
        padded = Pad(normal, margins)
        {mirrored}
        views = Concat<axis = 0>({PATCHES}, {", ".join(f"view{index}" for index in range(len(flips)))})
        given = Shape<end = 1>({PATCHES})
        any_given = Greater(given, zero)
        passes = {_ints(len(flips))}
        count = Where(any_given, given, passes)
        {_NETWORK_INPUT} = Slice(views, zero, count)
    """


def _after(spec: ModelSpec, flips: list[tuple[int, ...]]) -> str:
    passes = [f"pass{index}" for index in range(len(flips))]
    restored = "\n".join(_flip(name, axes, f"{name}_upright") for name, axes in zip(passes, flips, strict=True))
    classes = spec.painted_labels
    if spec.regions_class_order:
        scoring = "relative = Identity(inner)"
    else:
        scoring = f"""
        counts = {_ints(1, spec.outputs - 1)}
        background, objects = Split<axis = 1>(inner, counts)
        relative = Sub(objects, background)"""
    small_scores = ", ".join(f"small_score{n}" for n in range(len(classes)))
    # Each class takes its size from the one before, so the runtime enlarges one at a time.
    painting = "\n".join(
        f"""
        shape{n} = {f"Shape(painted{n})" if n else "Concat<axis = 0>(one, one, extent)"}
        score{n} = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(small_score{n}, , , shape{n})
        label{n} = Constant<value = uint8 {{{label}}}>()
        wins{n} = Greater(score{n}, best{0 if spec.regions_class_order else n})
        painted{n + 1} = Where(wins{n}, label{n}, painted{n})
        best{n + 1} = Max(score{n}, best{n})"""
        for n, label in enumerate(classes)
    )
    return f"""
        numbers = {_ints(*range(len(flips)))}
        rows_of_passes = Mod(numbers, count)
        all_passes = Gather({LOGITS}, rows_of_passes)
        {", ".join(passes)} = Split<num_outputs = {len(flips)}>(all_passes)
        {restored}
        mean = Mean({", ".join(f"{name}_upright" for name in passes)})
        end = Add(before, planned)
        inner = Slice(mean, before, end, axes23)
        {scoring}
        {SCORES} = Squeeze(relative, zero)
        {small_scores} = Split<axis = 1, num_outputs = {len(classes)}>(relative)
        best0 = Constant<value_float = 0.0>()
        painted0 = Constant<value = uint8 {{0}}>()
        {painting}
        labels = Squeeze(painted{len(classes)}, axes01)
        beyond = Sub(size, stop)
        border = Concat<axis = 0>(start, beyond)
        {MASK} = Pad(labels, border)
    """


def wrap_for_pictures(model: onnx.ModelProto, spec: ModelSpec) -> None:
    """Gives `model`, which maps patches to logits, the input `pixels` and the outputs `mask`, `scores` and `box`.

    `patches` stays as an optional input. Where it is given, the network runs on it in place of the picture.
    """
    flips = mirror_flips(spec.mirror_axes)
    signature = (
        f"picture (uint8[height, width, 3] {PIXELS}) => "
        f"(uint8[height, width] {MASK}, float[planes, y, x] {SCORES}, int64[4] {BOX})"
    )
    before, after = (onnx.parser.parse_graph(f"{signature} {{{part(spec, flips)}}}") for part in (_before, _after))
    network = onnx.compose.add_prefix_graph(model.graph, "network/", rename_inputs=False, rename_outputs=False)
    for node in network.node:
        node.input[:] = [_NETWORK_INPUT if name == PATCHES else name for name in node.input]
    no_patches = onnx.numpy_helper.from_array(np.zeros((0, 3, *spec.patch_size), np.float32), PATCHES)
    logits = onnx.helper.make_tensor_value_info(
        LOGITS, onnx.TensorProto.FLOAT, ["passes", spec.outputs, *spec.patch_size]
    )
    graph = onnx.helper.make_graph(
        nodes=[*before.node, *network.node, *after.node],
        name="picture",
        inputs=[*before.input, *network.input],
        outputs=[*after.output, logits],
        initializer=[*network.initializer, no_patches],
    )
    model.graph.CopyFrom(graph)
