"""The suite's part of the `ifmatch` command."""

import typer

from .demo import demo
from .diff import diff
from .selftest import selftest
from .vet import vet

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (vet, diff, demo, selftest):
    app.command()(command)
