"""`ifmatch vet`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ifmatch.toolkit.masking import excerpt, redact_url

from ..reports import Report, html_page, json_file, junit, progress, terminal
from ..reports.report import EXIT_STATUS
from ..reports.uses import USES
from . import files
from .lifetime import BadInput, Command, command
from .options import Field, Headers, Options, Sample, pairs, target_options

_FORMATS = {"--json": json_file.render, "--junit": junit.render, "--html": html_page.render}
_LONGEST_RUN = 24 * 3600

Many = list[str] | None


def vet(
    url: Annotated[
        str | None,
        typer.Argument(metavar="URL", help="Any store, such as sqlite:// or s3://bucket/prefix."),
    ] = None,
    json: Annotated[Path | None, Option("--json", metavar="FILE", help="Write a JSON report; - is stdout.")] = None,
    junit: Annotated[Path | None, Option("--junit", metavar="FILE", help="Write a JUnit report.")] = None,
    html: Annotated[Path | None, Option("--html", metavar="FILE", help="Write one page, with timelines.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show all evidence and timelines.")] = False,
    only: Annotated[Many, Option("--only", metavar="ID", help="Run this check and the control. Repeatable.")] = None,
    use: Annotated[
        str | None, Option("--use", metavar="NAME", help="Set the exit status by this use alone, such as lock-files.")
    ] = None,
    label: Annotated[str, Option("--label", metavar="TEXT", help="A name for the run, shown in every report.")] = "",
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first check that fails.")] = False,
    thorough: Annotated[bool, Option("--thorough", help="Run more races and longer histories.")] = False,
    deadline: Annotated[
        float | None, Option("--deadline", metavar="SECONDS", help="Leave unfinished checks inconclusive after this.")
    ] = None,
    accept: Annotated[
        Path | None, Option("--accept", metavar="FILE", help="Checks whose failure is accepted, one id a line.")
    ] = None,
    endpoints: Annotated[
        Many, Option("--endpoint", metavar="URL", help="Another node of the same store, to race across. Repeatable.")
    ] = None,
    headers: Headers = None,
    sample: Sample = None,
    field: Field = None,
    options: Options = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="Start this container image, vet it and remove it.")
    ] = None,
    port: Annotated[
        int | None, Option("--port", metavar="PORT", min=1, max=65535, help="The port that the image serves on.")
    ] = None,
    env: Annotated[Many, Option("--env", metavar="NAME=VALUE", help="A setting for the image. Repeatable.")] = None,
    arguments: Annotated[str | None, Option("--command", metavar="TEXT", help="The image's command.")] = None,
) -> None:
    """Test a store's conditional writes under races and faults.

    A run writes only its own scratch resources, and removes them. Exit status: 0 pass, 1 fail, 2 could not run,
    3 inconclusive.
    """
    with command() as this:
        given = target_options(headers, sample, field, options, this.credentials)
        if endpoints:
            given["endpoints"] = endpoints
        if deadline is not None and not 0 < deadline <= _LONGEST_RUN:
            raise BadInput(f"--deadline is a number of seconds above 0, and at most {_LONGEST_RUN}.")
        if use is not None and use not in (uses := [each.id for each in USES]):
            raise BadInput(f"--use is one of: {', '.join(uses)}.")
        if fail_fast and (use or accept):
            raise BadInput("--fail-fast stops at any failure, so it cannot go with --use or --accept.")
        outputs = {option: path for option, path in zip(_FORMATS, (json, junit, html), strict=True) if path}
        files.require_writable(outputs, {"--sample": sample, "--accept": accept, "the database": _database(url)})
        with ExitStack() as stack:
            if image is not None:
                from .containers import candidate

                this.credentials.add_variables(variables := pairs("--env", env))
                url = stack.enter_context(candidate(image, url, port, variables, arguments))
            elif port or env or arguments:
                raise BadInput("--port, --env and --command describe a container, so they need --image.")
            if url is None:
                raise BadInput("vet needs a store's URL. To try it on a temporary database: ifmatch vet sqlite://")
            how = {"only": _ids(only), "thorough": thorough, "deadline": deadline, "fail_fast": fail_fast}
            report = replace(_examine(this, url, given, how, accept), title=excerpt(label, 200), use=use)
        settings = {**report.run.settings, **_described(given), **({"image": image} if image else {})}
        _publish(this, replace(report, run=replace(report.run, settings=settings)), outputs, verbose)


def _examine(
    this: Command,
    url: str,
    given: Mapping[str, Any],
    how: Mapping[str, Any],
    accept: Path | None,
) -> Report:
    from ..runner import Interrupted, checks_for, run
    from ..targets import open_target

    this.credentials.add_url(url)
    with open_target(url, **given) as target:
        offered = checks_for(target)
        accepted = files.read_accepted(accept, offered) if accept else {}
        try:
            with progress.shown(this.err) as listener:
                found = run(target, progress=listener, **how)
        except Interrupted as stop:
            found = stop.run
    ids = tuple(each.id for each in offered)
    return Report(redact_url(url), this.credentials.mask_run(found), ids, accepted, this.signal is not None)


def _publish(this: Command, report: Report, outputs: Mapping[str, Path], verbose: bool) -> None:
    """A file that cannot be written after all, as on a full disk, does not cost the other reports."""
    this.status = EXIT_STATUS[report.decision]
    terminal.show(report, this.err if files.STDOUT in outputs.values() else this.out, verbose=verbose)
    for option, path in outputs.items():
        data = _FORMATS[option](report).encode()
        try:
            if path == files.STDOUT:
                typer.echo(data, nl=False)
            else:
                path.write_bytes(data)
        except OSError as error:
            this.complain(f"{option} {path} could not be written: {error.strerror}.")


def _ids(only: Many) -> list[str]:
    ids = re.findall(r"[^,\s]+", ",".join(only or ()))
    if only and not ids:
        raise BadInput("--only needs the id of a check, such as stale-update.")
    return ids


def _database(url: str | None) -> Path | None:
    return Path(found[1]) if (found := re.match(r"(?i)sqlite:///([^?]+)", url or "")) else None


def _described(given: Mapping[str, Any]) -> dict[str, Any]:
    """The target's options, fit for a report. A value that could be a credential is only said to be there."""
    described: dict[str, Any] = {}
    for name, value in given.items():
        if name == "endpoints":
            described["other_endpoints"] = [redact_url(each) for each in value]
        elif name == "headers":
            described[name] = list(value)
        else:
            described[name] = value if name == "field" or isinstance(value, int | float) else "given"
    return described
