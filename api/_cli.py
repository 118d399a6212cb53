"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from alphabar._console import exits, prepare, say
from alphabar._progress import progress_bar

if TYPE_CHECKING:
    from alphabar.conformance.reports.report import Report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, Option(metavar="cpu|gpu", help="Where the arrays live.")]
Json = Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained page.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Add the numbers, tables and reproductions.")]


def _version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        from alphabar import spec

        say(f"alphabar {metadata.version('alphabar')} (spec {spec.VERSION})")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Check a diffusion sampler, or the maths around it, against certified values, and name what is wrong.

    Exit status: 0 conforms, 1 does not, 2 alphabar cannot tell.
    """


def _print(report: Report, verbose: bool, *files: Path | None) -> None:
    from alphabar.conformance.outputs import STDOUT
    from alphabar.conformance.reports import terminal

    say(terminal.render(report, verbose), sys.stderr if STDOUT in files else sys.stdout)


@app.command()
@exits
def check(
    targets: Annotated[list[str] | None, Argument(metavar="TARGET", help="What to check.")] = None,
    dtype: Annotated[
        list[str] | None, Option(metavar="D", help="float64, float32, float16 or bfloat16. Repeatable.")
    ] = None,
    device: Device = "cpu",
    compile: Annotated[bool, Option("--compile", help="Run under the framework's compiler.")] = False,
    command: Annotated[
        list[str] | None, Option(metavar='"PROGRAM ARGS"', help="Check a program in any language.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Check at this step count only.")] = None,
    declare: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Set a convention, as in prediction=v. Repeatable."),
    ] = None,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Pass the faults that it records.")] = None,
    write_baseline: Annotated[Path | None, Option(metavar="FILE", help="Record this run's faults.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="S", help="Seconds after which a call has hung.  [default: 30]")
    ] = None,
    verbose: Verbose = False,
) -> int:
    """Check implementations. This runs their code.

    TARGET is your code (file.py, file.py:Class, module:Class, a notebook), a diffusers model (its hub id,
    folder or scheduler_config.json), diffusers:Scheduler, a recorded run (.npz, .safetensors or a folder of
    .npy files), a library (diffusers, monai, azula, denoising-diffusion-pytorch) or a backend (numpy, torch,
    jax, tensorflow). With none, every installed backend is checked.
    """
    from alphabar.conformance import entry
    from alphabar.conformance.conventions import parse

    with progress_bar() as (progress, remove_bar):

        def show(report: Report) -> None:
            remove_bar()
            _print(report, verbose, json, junit, html, write_baseline)

        return entry.check(
            *(targets or ()),
            dtype=dtype,
            device=device,
            compile=compile,
            command=command,
            steps=steps,
            declare=dict(map(parse, declare or ())),
            timeout=timeout,
            json=json,
            junit=junit,
            html=html,
            baseline=baseline,
            write_baseline=write_baseline,
            progress=progress,
            show=show,
        ).exit_status


def _axis(name: str, values: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = Option(f"--{name}", metavar=name.upper(), help=f"{values}. Repeatable.")
    return option


@app.command()
@exits
def bench(
    backends: Annotated[list[str] | None, _axis("backend", "numpy, torch, jax or tensorflow")] = None,
    device: Device = "cpu",
    json: Json = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the results: .png, .svg or .pdf.")] = None,
    subjects: Annotated[list[str] | None, _axis("subject", "Also time your own file.py:Class")] = None,
    jobs: Annotated[list[str] | None, _axis("job", "Such as ddpm, unipc, elbo or accuracy")] = None,
    denoisers: Annotated[list[str] | None, _axis("denoiser", "The model that the loop calls")] = None,
    sizes: Annotated[list[str] | None, _axis("size", "A shape, such as 64x3x32x32")] = None,
    dtypes: Annotated[list[str] | None, _axis("dtype", "float64, float32, float16 or bfloat16")] = None,
    modes: Annotated[list[str] | None, _axis("mode", "eager or compiled")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Sampling steps, a divisor of 1000.")] = None,
    full: Annotated[bool, Option("--full", help="Time every combination of the axes.")] = False,
    pytest_args: Annotated[
        list[str] | None, Argument(metavar="PYTEST_ARGS", help="After --, such as --benchmark-save=NAME.")
    ] = None,
) -> int:
    """Time the samplers, beside diffusers and plain loops."""
    from alphabar.bench import Selection, run

    selection = Selection(
        backend=backends or [],
        job=jobs or [],
        denoiser=denoisers or [],
        size=sizes or [],
        dtype=dtypes or [],
        mode=modes or [],
        subject=subjects or [],
        device=device,
        steps=steps,
        full=full,
    )
    return run(selection, json, plot, pytest_args or ())


@app.command()
@exits
def report(
    file: Annotated[Path, Argument(metavar="REPORT.json", help="What check --json wrote.")],
    junit: Junit = None,
    html: Html = None,
    verbose: Verbose = False,
) -> int:
    """Render a saved report again, and exit as its run did."""
    from alphabar.conformance.entry import reopen

    return reopen(file, junit=junit, html=html, show=lambda r: _print(r, verbose, junit, html)).exit_status


@app.command()
@exits
def explain(
    name: Annotated[str | None, Argument(metavar="ID", help="Such as wrong-landing or POST-1.")] = None,
) -> int:
    """Explain a fault or a requirement, or list them all."""
    from alphabar.conformance.explain import explain

    say(explain(name))
    return 0


@app.command()
@exits
def init(
    file: Annotated[Path, Argument(metavar="FILE", help="It is never overwritten.")] = Path("subject.py"),
    template: Annotated[
        str, Option(metavar="NAME", help="blank, k-diffusion, or gaussian-diffusion for OpenAI's class.")
    ] = "blank",
) -> int:
    """Write a commented subject to fill in."""
    import shlex

    from alphabar.conformance.exports import write_subject

    write_subject(file, template)
    say(f"Wrote {file}. Fill it in, then run: alphabar check {shlex.quote(f'{file.as_posix()}:Mine')}")
    return 0


@app.command()
@exits
def vectors(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write.")] = Path("alphabar-spec"),
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
) -> int:
    """Export the spec's text, its schemas and the golden vectors."""
    from alphabar.conformance.exports import write_spec

    say(f"{folder} holds the {write_spec(folder, force)} files of the spec.")
    return 0


def main() -> None:
    prepare()
    app(prog_name="alphabar")
