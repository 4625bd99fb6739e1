"""ONNX steps around the network that take a photograph's bytes to its mask, as steps.py does in NumPy."""

import onnx
import onnx.compose
import onnx.parser

from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.pipeline.tiles import mirror_flips
from nnunet_emf.prediction.onnx_backend import BOX, LOGITS, MASK, PATCHES, PIXELS, SCORES


def fits_one_patch(spec: ModelSpec) -> bool:
    """Whether every photograph, at any size and shape, is one pass of the network."""
    plain = all(each == {"scheme": "z-score", "nonzero_only": False} for each in spec.normalizers)
    return (
        spec.scaling == "long side"
        and spec.takes_colour
        and plain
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
        gain = Constant<value_floats = [1.0, 1.0, 1.0]>()
        offset = Constant<value_floats = [0.0, 0.0, 0.0]>()
        normal = InstanceNormalization(small, gain, offset)

        spare = Sub(patch, planned)
        before = Div(spare, two)
        after = Sub(spare, before)
        margins = Concat<axis = 0>(zeros, before, zeros, after)
        padded = Pad(normal, margins)
        {mirrored}
        {PATCHES} = Concat<axis = 0>({", ".join(f"view{index}" for index in range(len(flips)))})
    """


def _after(spec: ModelSpec, flips: list[tuple[int, ...]]) -> str:
    passes = [f"pass{index}" for index in range(len(flips))]
    restored = "\n".join(_flip(name, axes, f"{name}_upright") for name, axes in zip(passes, flips, strict=True))
    classes = spec.regions_class_order or range(1, spec.outputs)
    if spec.regions_class_order:
        scoring = "relative = Identity(inner)"
    else:
        scoring = f"""
        counts = {_ints(1, spec.outputs - 1)}
        background, objects = Split<axis = 1>(inner, counts)
        relative = Sub(objects, background)"""
    painting = "\n".join(
        f"""
        label{n} = Constant<value = uint8 {{{label}}}>()
        wins{n} = Greater(score{n}, best{0 if spec.regions_class_order else n})
        painted{n + 1} = Where(wins{n}, label{n}, painted{n})
        best{n + 1} = Max(score{n}, best{n})"""
        for n, label in enumerate(classes)
    )
    return f"""
        {", ".join(passes)} = Split<num_outputs = {len(flips)}>({LOGITS})
        {restored}
        mean = Mean({", ".join(f"{name}_upright" for name in passes)})
        end = Add(before, planned)
        inner = Slice(mean, before, end, axes23)
        {scoring}
        {SCORES} = Squeeze(relative, zero)
        planes_shape = Shape<end = 2>(relative)
        full_shape = Concat<axis = 0>(planes_shape, extent)
        large = Resize<mode = "linear">(relative, , , full_shape)
        {", ".join(f"score{n}" for n in range(len(classes)))} = Split<axis = 1, num_outputs = {len(classes)}>(large)
        best0 = Constant<value_float = 0.0>()
        painted0 = Constant<value = uint8 {{0}}>()
        {painting}
        labels = Squeeze(painted{len(classes)}, axes01)
        beyond = Sub(size, stop)
        border = Concat<axis = 0>(start, beyond)
        {MASK} = Pad(labels, border)
    """


def wrap_for_pictures(model: onnx.ModelProto, spec: ModelSpec) -> None:
    """Gives `model`, which maps patches to logits, the input `pixels` and the outputs `mask`, `scores` and `box`."""
    flips = mirror_flips(spec.mirror_axes)
    signature = (
        f"picture (uint8[height, width, 3] {PIXELS}) => "
        f"(uint8[height, width] {MASK}, float[planes, y, x] {SCORES}, int64[4] {BOX})"
    )
    before, after = (onnx.parser.parse_graph(f"{signature} {{{part(spec, flips)}}}") for part in (_before, _after))
    network = onnx.compose.add_prefix_graph(model.graph, "network/", rename_inputs=False, rename_outputs=False)
    nodes = [*before.node, *network.node, *after.node]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "picture", before.input, after.output, network.initializer))
