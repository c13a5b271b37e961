"""`weightport convert`."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from weightport.cli.options import FRAMEWORKS, SourceOptions, device_option, json_option, source_options
from weightport.cli.output import echo, echo_json
from weightport.wording import TITLES

if TYPE_CHECKING:
    from weightport.conversion import Conversion


@click.command()
@source_options
@click.option("--to", type=FRAMEWORKS, required=True, help="The framework to write.")
@click.option("-o", "--out", metavar="DIR", help="The folder to write.  [default: NAME-TO]")
@click.option("--into", metavar="CLASS", help="Write weights for an existing class, such as torchvision.models:vgg16.")
@click.option(
    "--no-verify", is_flag=True, help="Skip the comparison with the source, and the frameworks that it needs."
)
@click.option("--optimize", is_flag=True, help="Rewrite the network for faster inference. The result does not train.")
@device_option
@click.option("--force", is_flag=True, help="Replace an earlier output in DIR. Your own files in it stay.")
@json_option
def command(source: SourceOptions, no_verify: bool, as_json: bool, **options: Any) -> None:
    """Write a network's source and weights for Keras or PyTorch, and verify them.

    SOURCE is a name from `weightport list`; a Keras file (.keras, .h5, or an architecture's .json with --weights); or
    package.module:callable or file.py:callable, which returns a graph, a Keras model or an nn.Module.
    """
    _import_numpy_without_threads()
    from weightport.conversion import VerificationError, convert

    try:
        with redirect_stdout(sys.stderr):  # what a user's code prints must not end up in --json
            done = convert(
                source.name,
                framework=source.framework,
                weights=source.weights,
                input_shape=source.input_shapes,
                settings=source.settings,
                verify=not no_verify,
                **options,
            )
    except VerificationError as failure:
        if as_json:
            echo_json({"folder": None, "verification": failure.report.to_json()})
        echo(str(failure), err=True)
        click.echo("To look into it, convert with --no-verify and run `weightport verify` on the folder.", err=True)
        sys.exit(1)
    if as_json:
        echo_json(_document(done))
    else:
        echo(_text(done))


def _import_numpy_without_threads() -> None:
    """NumPy starts a spinning thread for each core, and a conversion multiplies no matrices. The workers do."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import numpy  # noqa: F401

        del os.environ["OPENBLAS_NUM_THREADS"]


def _document(done: "Conversion") -> dict[str, Any]:
    manifest = done.manifest
    data = manifest.to_json()
    return {
        "folder": str(done.folder),
        "files": manifest.files,
        "parameters": manifest.graph.parameters,
        **{key: data[key] for key in ("framework", "inputs", "outputs", "verification", "notes", "provenance")},
    }


def _size(path: Path) -> str:
    size = path.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{max(size / 1e3, 1):.0f} kB"


def _text(done: "Conversion") -> str:
    manifest, graph = done.manifest, done.manifest.graph
    folder = done.folder.relative_to(Path.cwd()) if done.folder.is_relative_to(Path.cwd()) else done.folder
    origin = f" from {TITLES[manifest.source.framework]}" if manifest.source.framework else ""
    target = manifest.into or TITLES[manifest.framework]
    facts = [("weights", manifest.licence)] if manifest.licence else []
    facts += [("note", note) for note in manifest.notes]
    return "\n".join(
        [
            f"Converted {graph.name}{origin} to {target}: {graph.parameters:,} parameters.",
            *(f"  {label:<10} {text}" for label, text in facts),
            "Not verified. `weightport verify` does that later." if done.report is None else str(done.report),
            f"Wrote {folder}{os.sep}: " + ", ".join(f"{name} ({_size(folder / name)})" for name in manifest.files),
            "",
            "    import runpy",
            f"    model = runpy.run_path({str(folder / 'model.py')!r})['load']()",
        ]
    )
