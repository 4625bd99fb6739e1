"""A case's placement as nnU-Net's properties, and back.

nnU-Net knows one transposition for a whole data set. A scan that needs another carries the difference with it.
"""

from collections.abc import Sequence
from dataclasses import replace

from nnunet_emf.host.plans import Json
from nnunet_emf.images.geometry import AxisOrder, Geometry
from nnunet_emf.pipeline.placement import Placement

BOX_SHAPE = "shape_after_cropping_and_before_resampling"
_FURTHER_ORDER = "emf_further_order"
_RAS = (-1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0)


def source_of(properties: Json) -> tuple[Geometry, AxisOrder]:
    """The scan's geometry, and how the reader has turned it. Other readers' arrays lie as the model takes them."""
    if "geometry" in properties:
        geometry = Geometry(**properties["geometry"])
        return geometry, AxisOrder.of(geometry)
    return Geometry(tuple(map(float, properties["spacing"][::-1])), (0.0, 0.0, 0.0), _RAS), AxisOrder()


def describe(placement: Placement, stored_shape: Sequence[int], properties: Json, transpose: Sequence[int]) -> Json:
    """`properties`, with the entries by which nnU-Net undoes the crop in its own axis order."""
    host_turn = source_of(properties)[1].then(transpose)
    boxes = [placement.box[placement.turn.order.index(axis)] for axis in host_turn.order]
    return properties | {
        "shape_before_cropping": host_turn.permute(tuple(stored_shape)),
        "bbox_used_for_cropping": [[side.start, side.stop] for side in boxes],
        BOX_SHAPE: tuple(side.stop - side.start for side in boxes),
        _FURTHER_ORDER: tuple(host_turn.order.index(axis) for axis in placement.turn.order),
    }


def further_turn(properties: Json) -> AxisOrder:
    """From nnU-Net's axis order to the model's."""
    return AxisOrder(properties.get(_FURTHER_ORDER, (0, 1, 2)))


def placement_of(properties: Json, planned_shape: Sequence[int], transpose: Sequence[int]) -> Placement:
    """For arrays in the order in which the plans' reader gives and takes them."""
    further = further_turn(properties)
    turn = AxisOrder(tuple(transpose)).then(further.order)
    box = further.permute(tuple(slice(int(start), int(stop)) for start, stop in properties["bbox_used_for_cropping"]))
    return Placement(turn, turn.permute(tuple(properties["spacing"])), box, tuple(planned_shape))


def within_box(placement: Placement, properties: Json) -> Placement:
    """For arrays that nnU-Net has transposed and cropped already."""
    whole = tuple(slice(0, side) for side in placement.box_shape)
    return replace(placement, turn=further_turn(properties), box=whole)


def read_shape(properties: Json, transpose: Sequence[int]) -> tuple[int, ...]:
    """Of the array that the plans' reader gave."""
    return tuple(properties["shape_before_cropping"][list(transpose).index(axis)] for axis in range(3))
