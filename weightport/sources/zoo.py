"""Specs as sources: the networks of the zoo, and a user's own."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightport.backends.torch.headless import HEADS
from weightport.checkpoints import PUBLISHED, Checkpoint, Resolved, imagenet_labels, resolve
from weightport.checkpoints.published import scaled
from weightport.errors import WeightportError
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model, Preprocessing, Source
from weightport.ir.shapes import Ints, channels_last, identity, permute
from weightport.sources.fitting import WeightsFile, flattening_as
from weightport.sources.settings import Build, Settings, checked, defaults, shown_by, with_input_shape
from weightport.specs import NETWORKS, Version

_OFFER = "Give `--weights FILE`, or `--weights random` to try it out."


def load_network(
    name: str,
    framework: Framework | None = None,
    weights: str | None = None,
    settings: Mapping[str, Any] | None = None,
    input_shapes: Sequence[Ints] = (),
    with_weights: bool = True,
) -> Model:
    """A network of the zoo, in the flavour of the framework that its weights come from."""
    if name not in NETWORKS:
        near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, NETWORKS, 1))
        raise WeightportError(f"{name!r} is neither a file nor a network of the zoo.{near} See `weightport list`.")
    weights = weights or "imagenet"
    found, file = _given(weights, name, with_weights)
    framework, notes = _flavour(name, framework, file, weights, with_weights)
    version, checkpoint = NETWORKS[name].versions[framework], PUBLISHED[framework].get(name)
    known = defaults(version.build)
    given = checked(name, settings or {}, known)
    chosen = with_input_shape(given, known, _channels_last(input_shapes, framework))
    build = _builder(name, version, chosen)
    if weights == "imagenet" and with_weights:
        build({})  # a wrong setting is refused before a download
        found = resolve(_published(name, checkpoint, chosen))
        file = WeightsFile(found.path, framework)
    transforms = found.transform_input if found else weights == "imagenet" and checkpoint and checkpoint.transform_input
    if "transform_input" in known and transforms is not None:
        chosen.setdefault("transform_input", bool(transforms))

    model, shown = _weighted(build, version, known, chosen, file, framework, weights == "random" and with_weights)
    chosen |= shown
    if "transform_input" in known and "transform_input" not in chosen and with_weights:
        raise WeightportError(
            f"A state dict does not say whether {name} transforms its input. Add `--set transform_input=true` if the "
            "model began as torchvision's pretrained one, or `--set transform_input=false` if it was built without."
        )
    stock, arguments = _stock(version, framework, known | chosen, model.graph)
    source = Source("zoo", name, framework, weights, None, given | shown, tuple(input_shapes), stock, arguments)
    if found and checkpoint and not found.preprocessing:
        found = replace(found, preprocessing=checkpoint.preprocessing, labels=imagenet_labels())
        notes += ("The weights come without preprocessing, so that of the ImageNet checkpoint is assumed.",)
    if found and found.preprocessing and found.transform_input and not chosen.get("transform_input"):
        found = replace(found, preprocessing=scaled(found.preprocessing, "tf"))  # what the transform would have made
    return _finished(replace(model, notes=(*notes, *model.notes)), source, found)


def load_spec(
    spec: Graph | Callable[..., Graph],
    framework: Framework | None = None,
    weights: str | None = None,
    settings: Mapping[str, Any] | None = None,
    input_shapes: Sequence[Ints] = (),
    with_weights: bool = True,
    location: str = "",
) -> Model:
    """A user's own graph, or function that returns one. `location` is where that can be imported again."""
    function = (lambda: spec) if isinstance(spec, Graph) else spec
    if weights == "imagenet" or (weights is None and with_weights and function(**(settings or {})).weight_shapes):
        raise WeightportError(f"{location or 'A graph'} has no published weights. {_OFFER}")
    found, file = _given(weights or "random", None, with_weights)
    framework = framework or (file.framework if file else None)
    known, shapes = defaults(function), _channels_last(input_shapes, framework)
    chosen = with_input_shape(dict(settings or {}), known, shapes)

    def build(changes: Settings) -> Graph:
        return function(**(chosen | changes))

    random = weights == "random" and with_weights
    model, shown = _weighted(build, Version(function), known, chosen, file, framework or "keras", random)
    taken = [model.graph[name].shape[1:] for name in model.graph.inputs]
    if shapes and not _agree(shapes, taken):
        raise WeightportError(
            f"{location or 'The graph'} takes {taken} (channels last), not {shapes}. Leave --input-shape out, or give "
            "the function an argument `input_shape`."
        )
    source = Source("spec", location, framework, weights, None, {**(settings or {}), **shown}, tuple(input_shapes))
    return _finished(model, source, found)


def networks_fitting(path: str | Path) -> list[str]:
    """The networks of the zoo that have tensors like those in a file."""
    with suppress(WeightportError):
        file = WeightsFile.open(Path(path))
        versions = {name: network.versions.get(file.framework) for name, network in NETWORKS.items()}
        shapes = {optional: file.shapes(optional) for optional in {v.optional for v in versions.values() if v}}
        return [
            name
            for name, v in versions.items()
            if v and shown_by(shapes[v.optional], _builder(name, v, {}), _open(v, defaults(v.build), file)) is not None
        ]
    return []


def droppable(source: Source) -> tuple[str, ...]:
    """The modules that a PyTorch checkpoint may have beyond those of a network of the zoo."""
    return _droppable(NETWORKS[source.location].versions["torch"], source.settings)


def _droppable(version: Version, settings: Settings) -> tuple[str, ...]:
    head = () if settings.get("include_top", True) else (*HEADS, "pre_logits", "head")  # the last two are timm's
    return (*(() if settings.get("aux") else version.optional), *head)


def _given(weights: str, name: str | None, with_weights: bool) -> tuple[Resolved | None, WeightsFile | None]:
    if weights in ("imagenet", "random") or (weights.startswith("hf:") and not with_weights):
        return None, None
    found = resolve(weights, name)
    return found, WeightsFile.open(found.path)


def _flavour(
    name: str, asked: Framework | None, file: WeightsFile | None, weights: str, with_weights: bool
) -> tuple[Framework, tuple[str, ...]]:
    versions = NETWORKS[name].versions
    framework = asked or (file.framework if file else "torch" if weights.startswith("hf:") else None)
    if framework is None:
        published = [key for key in versions if weights == "imagenet" and name in PUBLISHED[key]]
        framework, *others = published or versions
        if others and versions[framework] != versions[others[0]]:
            if with_weights:
                raise WeightportError(
                    f"Keras and PyTorch each have their own {name}. Add --from keras or --from torch."
                )
            return framework, (f"This is the {framework} flavour of {name}; --from {others[0]} gives the other.",)
    if framework not in versions:
        only = next(iter(versions))
        remedy = "Leave --from out" if asked else f"Give weights that {only} saved, or convert the whole model's file"
        raise WeightportError(f"{name} is a {only} network, and {framework} has no class for it. {remedy}.")
    if file and file.framework != framework and versions[framework].stock:
        raise WeightportError(
            f"{file.path} holds {file.framework} weights, but --from {framework} asks for {framework}'s own {name}. "
            "Leave --from out."
        )
    return framework, ()


def _published(name: str, checkpoint: Checkpoint | None, settings: Settings) -> Checkpoint:
    if checkpoint is None:
        elsewhere = "".join(f" but in {key}" for key in PUBLISHED if name in PUBLISHED[key])
        raise WeightportError(f"{name} has no published checkpoint{elsewhere}. {_OFFER}")
    if not settings.get("include_top", True):
        return checkpoint.headless or checkpoint
    if settings.get("classes", len(imagenet_labels())) != len(imagenet_labels()):
        raise WeightportError(
            f"The ImageNet checkpoint has {len(imagenet_labels())} classes, not {settings['classes']}. Give "
            "`--weights FILE`, `--weights random` or `--set include_top=false`."
        )
    return checkpoint


def _builder(name: str, version: Version, settings: Settings) -> Build:
    def build(changes: Settings) -> Graph:
        arguments = settings | changes
        if not arguments.get("include_top", True) and not arguments.get("aux"):
            arguments.setdefault("input_shape", (None, None, defaults(version.build)["input_shape"][-1]))
        return replace(version.build(**arguments), name=name)

    return build


def _open(version: Version, unset: Settings, file: WeightsFile) -> Settings:
    """The settings that a file may decide. Only Keras saves files without a top; elsewhere one is missing."""
    keys = ["classes", "num_classes", *["include_top"] * (file.framework == "keras"), *["aux"] * (not version.stock)]
    return {key: unset[key] for key in keys if key in unset}


def _weighted(
    build: Build,
    version: Version,
    known: Settings,
    chosen: Settings,
    file: WeightsFile | None,
    framework: Framework,
    random: bool,
) -> tuple[Model, Settings]:
    """A spec with its weights, and the settings that its file showed."""
    graph = build({})
    if file is None:
        from weightport.sources.random import calibrated

        model = Model(flattening_as(graph, framework) if version.stock else graph)
        return calibrated(model) if random else model, {}
    spare, stock = _droppable(version, chosen), version.stock is not None
    try:
        return file.onto(graph, spare, stock), {}
    except WeightportError as error:
        unset = {key: value for key, value in known.items() if key not in chosen}
        shown = shown_by(file.shapes(spare), build, _open(version, unset, file))
        if not shown:
            others = [name for name in networks_fitting(file.path) if name != graph.name] if shown is None else []
            raise WeightportError(f"{error}\nThe file fits {' and '.join(others)}.") if others else error from None
    model = file.onto(build(shown), spare, stock)
    note = f"Took {' and '.join(f'{key}={str(value).lower()}' for key, value in shown.items())} from the file."
    return replace(model, notes=(note, *model.notes)), shown


def _stock(version: Version, framework: Framework, settings: Settings, graph: Graph) -> tuple[str | None, Settings]:
    """The framework's own class for these settings, and its arguments."""
    shape = graph[graph.inputs[0]].shape[1:]
    if version.stock is None:
        return None, {}
    if framework == "keras":
        kept = {key: settings[key] for key in ("include_top", "classes")}
        return version.stock, {"weights": None, "input_shape": list(shape), **kept}
    if shape[-1] != 3:
        return None, {}
    names = {"classes": "num_classes", "aux": "aux_logits", "transform_input": "transform_input"}
    arguments = version.arguments | {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}
    if settings["include_top"]:
        return version.stock, arguments
    last = graph[graph.outputs[0]]
    while not last.scope:
        last = graph[last.inputs[0]]
    arguments |= {"name": version.stock.partition(":")[2], "features": last.scope[0].name}
    return "weightport.backends.torch.headless:headless", arguments


def _channels_last(shapes: Sequence[Ints], framework: Framework | None) -> list[Ints]:
    return [permute((1, *s), channels_last(len(s) + 1))[1:] if framework == "torch" else tuple(s) for s in shapes]


def _agree(given: Sequence[Ints], taken: Sequence[Sequence[int | None]]) -> bool:
    if list(map(len, given)) != list(map(len, taken)):
        return False
    return all(m in (None, n) for a, b in zip(given, taken, strict=True) for n, m in zip(a, b, strict=True))


def _resized(p: Preprocessing | None, graph: Graph) -> Preprocessing | None:
    """A checkpoint's preprocessing for this graph's input, cropping the same share of the image."""
    shape = graph[graph.inputs[0]].shape
    if p is None or len(graph.inputs) != 1 or len(shape) != 4 or shape[-1] != len(p.channels):
        return None
    size = (shape[1] or p.size[0], shape[2] or p.size[1])
    return replace(p, size=size, short_side=p.short_side and round(p.short_side * max(size) / max(p.size)))


def _finished(model: Model, source: Source, found: Resolved | None) -> Model:
    graph = model.graph
    if source.framework == "torch":
        ranks = [[len(graph[name].shape) for name in names] for names in (graph.inputs, graph.outputs)]
        outputs = tuple(channels_last(rank) if rank in (4, 5) else identity(rank) for rank in ranks[1])
        model = replace(model, input_layouts=tuple(map(channels_last, ranks[0])), output_layouts=outputs)
    if found is None:
        return replace(model, source=source)
    return replace(
        model,
        source=replace(source, weights_file=str(found.path), hashes=found.hashes),
        preprocessing=_resized(found.preprocessing, graph),
        labels=found.labels if graph[graph.outputs[0]].shape[1:] == (len(found.labels),) else (),
        licence=found.licence,
    )
