"""Give a model's layers the tensors of a weight file, as Keras does: by position."""

from collections.abc import Iterator, Sequence

from weightport.backends.keras.order import snake_case
from weightport.backends.keras.read.network import Layer
from weightport.backends.keras.read.stores import LAYER_GROUPS, Grouped, Listed, Store
from weightport.errors import MisfitError
from weightport.ir.shapes import Ints
from weightport.ir.weights import Weight

_STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_std")
_PROJECTIONS = [f"{mark}{role}_dense" for role in ("query", "key", "value", "output") for mark in ("", "_")]


def misfit(store: Store, reason: str) -> MisfitError:
    return MisfitError(f"{store.shown} does not fit the model: {reason}. Check that it was saved from this network.")


def check_shapes(store: Store, name: str, needed: Sequence[Ints], found: str, tensors: Sequence[Weight]) -> None:
    shapes = [list(tensor.shape) for tensor in tensors]
    if shapes != (expected := [list(shape) for shape in needed]):
        raise misfit(store, f"{name!r} needs the shapes {expected}, but {found!r}, stored in its place, has {shapes}")


def check_counts(store: Store, needed: Sequence[str], found: Sequence[str]) -> None:
    if len(needed) > len(found):
        raise misfit(store, f"it ends before {needed[len(found)]!r}, with {len(needed) - len(found)} layers to go")
    if len(found) > len(needed):
        raise misfit(store, f"{len(found) - len(needed)} of its layers are left over, from {found[len(needed)]!r} on")


def fill(model: Layer, store: Store) -> None:
    if isinstance(store, Listed):
        _fill_listed(model, store)
    else:
        _fill_grouped(model, store, set())


def _inside(layer: Layer) -> list[Layer]:
    return layer.body.layers if layer.body else list(layer.parts.values())


def _holders(layer: Layer, seen: set[Layer], trainable: bool = True) -> Iterator[tuple[Layer, bool]]:
    """The layers with weights at or below this one, each once, and whether they train."""
    if layer not in seen:
        seen.add(layer)
        trainable = trainable and layer.trainable
        if layer.slots:
            yield layer, trainable
        for part in _inside(layer):
            yield from _holders(part, seen, trainable)


def _give(store: Store, layer: Layer, found: str, tensors: list[Weight]) -> None:
    check_shapes(store, layer.name, [slot.shape for slot in layer.slots], found, tensors)
    layer.stored = tensors


def _fill_listed(model: Layer, store: Listed) -> None:
    groups = [(layer, holders) for layer in _inside(model) if (holders := list(_holders(layer, set())))]
    for (layer, holders), (found, tensors) in zip(groups, store.layers, strict=False):
        if holders[0][0] is layer and len(holders) == 1:
            _give(store, layer, found, [tensor for _, tensor in tensors])
        else:
            for holder, own in _unflatten(store, layer, holders, tensors).items():
                _give(store, holder, found, own)
    check_counts(store, [layer.name for layer, _ in groups], [name for name, _ in store.layers])


def _unflatten(
    store: Listed, model: Layer, holders: list[tuple[Layer, bool]], tensors: list[tuple[str, Weight]]
) -> dict[Layer, list[Weight]]:
    """Share out a nested model's one list, in which what trains comes first."""
    named: dict[str, list[Weight]] = {}
    for name, tensor in tensors:
        named.setdefault(name.rpartition("/")[0], []).append(tensor)
    for by_name in (named, {prefix.rpartition("/")[2]: own for prefix, own in named.items()}):
        # The names are surer than the flags, which some versions did not save, or saved after a change.
        if len(by_name) == len(named) == len(holders) and by_name.keys() == {layer.name for layer, _ in holders}:
            return {layer: by_name[layer.name] for layer, _ in holders}
    slots = [(layer, slot, trains and not slot.statistic) for layer, trains in holders for slot in layer.slots]
    if len(slots) != len(tensors):
        raise misfit(store, f"{model.name!r} needs {len(slots)} tensors, but {len(tensors)} are stored in its place")
    shares: dict[Layer, list[Weight]] = {}
    for (layer, slot, _), (name, tensor) in zip(sorted(slots, key=lambda entry: not entry[2]), tensors, strict=True):
        if not slot.statistic and name.partition(":")[0].endswith(_STATISTICS):
            raise misfit(store, f"other layers of {model.name!r} were frozen when it was saved, which reorders them")
        shares.setdefault(layer, []).append(tensor)
    return shares


def _fill_grouped(layer: Layer, group: Grouped, seen: set[Layer]) -> None:
    seen.add(layer)
    children = {key: child for key, child in group.children.items() if not (layer.body and key in LAYER_GROUPS)}
    tensors = group.tensors[-1:] if layer.kind == "SpectralNormalization" else group.tensors  # it repeats the kernel
    for key in _PROJECTIONS if layer.kind == "MultiHeadAttention" else ():
        tensors += children.pop(key).tensors if key in children else []
    _give(group, layer, group.path or "/", tensors)
    if layer.body:
        _fill_layers(layer.body.layers, group, seen)
    for key, part in layer.parts.items():
        if _lacks_weights(part, seen):
            _fill_grouped(part, children.pop(key, Grouped(group.shown, f"{group.path}/{key}")), seen)
    check_counts(group, [], [child.path for child in children.values()])


def _lacks_weights(layer: Layer, seen: set[Layer]) -> bool:
    """A layer that two models share is stored where it is met first."""
    return layer not in seen and any(holder not in seen for holder, _ in _holders(layer, set()))


def _fill_layers(layers: list[Layer], group: Grouped, seen: set[Layer]) -> None:
    waiting = {kind: groups[::-1] for kind, groups in group.by_class().items()}
    names = {layer.name for layer in layers}
    for layer in layers:
        if _lacks_weights(layer, seen):
            if not (groups := waiting.get(snake_case(layer.kind))):
                raise misfit(group, f"it has no weights for the {layer.kind} {layer.name!r}")
            own = groups.pop()
            if own.name != layer.name and own.name in names:
                raise misfit(group, f"the weights in the place of {layer.name!r} are marked as those of {own.name!r}")
            _fill_grouped(layer, own, seen)
    check_counts(group, [], [own.path for groups in waiting.values() for own in reversed(groups)])
