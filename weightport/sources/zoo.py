"""A network of the zoo as a source."""

import difflib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from weightport.checkpoints import PUBLISHED, Checkpoint, Resolved, imagenet_labels, resolve
from weightport.checkpoints.published import scaled
from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model, Source
from weightport.sources.fitting import WeightsFile
from weightport.sources.request import Request
from weightport.sources.settings import Build, Settings, check, defaults, with_input_shape
from weightport.sources.spec import OFFER, finished, given_file, in_ir_layout, unfilled
from weightport.sources.stock import droppable, stock_class
from weightport.specs import NETWORKS, Version


def load_network(name: str, request: Request) -> Model:
    """A network in the flavour of the framework that its weights come from. They default to `imagenet`."""
    if name not in NETWORKS:
        near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, NETWORKS, 1))
        raise WeightportError(f"{name!r} is neither a file nor a network of the zoo.{near} See `weightport list`.")
    weights = request.weights or "imagenet"
    found, file = given_file(request, name)
    framework, notes = _flavour(name, request.framework, file, weights, request.with_weights)
    version, checkpoint = NETWORKS[name].versions[framework], PUBLISHED[framework].get(name)
    known = defaults(version.build)
    check(name, request.settings, known)
    chosen = with_input_shape(request.settings, known, in_ir_layout(request.input_shapes, framework))
    if weights == "imagenet" and request.with_weights:
        found = resolve(_published(name, framework, chosen))
        file = WeightsFile(found.path, framework)
    stated = found or (checkpoint if weights == "imagenet" else None)  # a structure alone is the same network
    if stated and stated.transform_input is not None and "transform_input" in known:
        chosen.setdefault("transform_input", stated.transform_input)

    if file:
        model, shown = _fitted(name, version, chosen, file)
    else:
        model, shown = unfilled(_builder(name, version, chosen)({}), request), {}
    if file and request.with_weights and "transform_input" in known.keys() - chosen.keys():
        raise WeightportError(
            f"A state dict does not say whether {name} transforms its input. Add `--set transform_input=true` if the "
            "model began as torchvision's pretrained one, or `--set transform_input=false` if it was built without."
        )
    if found and checkpoint:
        found, assumed = _with_preprocessing(found, checkpoint, chosen)
        notes += assumed
    if file and not version.stock and not file.architecture:
        notes += (f"Weights do not show padding, activations or epsilons: check that yours are those of {name}.",)
    stock, arguments = stock_class(version, framework, known | chosen | shown, model.graph)
    settings = request.settings | shown
    source = Source("zoo", name, framework, weights, None, settings, request.input_shapes, stock, arguments)
    return finished(replace(model, notes=(*notes, *model.notes)), source, found)


def networks_fitting(path: str | Path) -> list[str]:
    """The networks of the zoo that have tensors like those in a file."""
    names = []
    with suppress(WeightportError):
        file = WeightsFile.open(Path(path))
        for name, network in NETWORKS.items():
            if version := network.versions.get(file.framework):
                unset, stock = defaults(version.build), version.stock is not None
                if file.shows(_builder(name, version, {}), unset, version.optional, stock) is not None:
                    names.append(name)
    return names


def _fitted(name: str, version: Version, chosen: Settings, file: WeightsFile) -> tuple[Model, Settings]:
    build, known = _builder(name, version, chosen), defaults(version.build)
    whole = "Save the whole model, and give that file as the source."
    try:
        model, shown = file.fitted(build, known, chosen, droppable(version, chosen), version.stock is not None)
    except WeightportError as error:
        others = networks_fitting(file.path)
        if others and name not in others:
            advice = f"The file fits {' and '.join(others)}."
        elif file.architecture:
            advice = file.remedy
        elif file.framework == "keras" and not (others and chosen):
            advice = f"Does it have a nested base, or a head of its own? {whole}"
        else:
            raise
        raise WeightportError(f"{error}\n{advice}") from None
    scores = model.graph[model.graph.outputs[0]]
    if isinstance(scores.op, ops.Softmax) and scores.shape[-1] == 1:
        raise WeightportError(
            f"{file.path} has one class, for which the softmax of {name} is always 1. Does it end in a sigmoid? {whole}"
        )
    return model, shown


def _with_preprocessing(found: Resolved, usual: Checkpoint, settings: Settings) -> tuple[Resolved, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    if found.preprocessing is None:
        notes = ("The weights name no preprocessing, so ImageNet's is assumed, and for 1,000 classes its labels too.",)
        found = replace(found, labels=imagenet_labels(), transform_input=usual.transform_input)
    preprocessing = found.preprocessing or usual.preprocessing
    if found.transform_input and not settings.get("transform_input"):
        preprocessing = scaled(preprocessing, "tf")  # what the transform would have made of it
        notes += ("Without transform_input, ImageNet's weights take pixels in -1..1, so `preprocess` gives those.",)
    return replace(found, preprocessing=preprocessing), notes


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
            f"{file.path} holds {file.framework} weights, but --from {framework} asks for the {framework} flavour of "
            f"{name}. If they are from a stock class, leave --from out. If they are from a converted model, give "
            "that as the source: DIR/model.py:build."
        )
    return framework, ()


def _published(name: str, framework: Framework, settings: Settings) -> Checkpoint:
    """The ImageNet checkpoint for these settings. Those that it cannot fit are refused before it is downloaded."""
    version, checkpoint = NETWORKS[name].versions[framework], PUBLISHED[framework].get(name)
    graph = _builder(name, version, settings)({})
    if checkpoint is None:
        elsewhere = "".join(f" in {framework} (--from {key} has one)" for key in PUBLISHED if name in PUBLISHED[key])
        raise WeightportError(f"{name} has no published checkpoint{elsewhere}. {OFFER}")
    top, known = settings.get("include_top", True), defaults(version.build)
    if top and settings.get("classes", known["classes"]) != known["classes"]:
        raise WeightportError(
            f"The ImageNet checkpoint has {known['classes']} classes, not {settings['classes']}. Give "
            "`--weights FILE`, `--weights random` or `--set include_top=false`."
        )
    if (channels := graph[graph.inputs[0]].shape[-1]) != known["input_shape"][-1]:
        place = "first" if framework == "torch" else "last"
        raise WeightportError(
            f"The ImageNet checkpoint takes colour images, not {channels} channels. In {framework}, --input-shape has "
            f"the channels {place}. {OFFER}"
        )
    if graph.weight_shapes != _builder(name, version, settings)({"input_shape": known["input_shape"]}).weight_shapes:
        height, width, _ = known["input_shape"]
        raise WeightportError(
            f"The classifier of this ImageNet checkpoint is for inputs of {height}×{width}. Leave the size out, or add "
            "`--set include_top=false`."
        )
    if settings.get("aux"):
        return replace(checkpoint, mirror=None)  # timm's copies lack the auxiliary heads
    return checkpoint if top else checkpoint.headless or checkpoint


def _builder(name: str, version: Version, settings: Settings) -> Build:
    def build(changes: Settings) -> Graph:
        arguments = settings | changes
        # Like the stock classes, a network without its top takes images of any size.
        if not arguments.get("include_top", True) and not arguments.get("aux"):
            arguments.setdefault("input_shape", (None, None, defaults(version.build)["input_shape"][-1]))
        graph: Graph = version.build(**arguments)
        return replace(graph, name=name)

    return build
