"""The command line: each command parses its arguments, calls the library and prints.

Commands import what they need when they run, so that `--help` answers at once.
"""

import io
import re
import signal
import sys
from collections.abc import Sequence

import typer

from raygest import storage
from raygest.cli import doctor, files, jobs, models
from raygest.distributed import environment
from raygest.errors import RaygestError

app = typer.Typer(
    help="Surgical gesture recognition from video, trained on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    files.check,
    jobs.louo,
    jobs.train,
    jobs.tune,
    jobs.evaluate,
    models.predict,
    files.score,
    files.report,
    models.models,
    models.export,
    files.store,
    doctor.doctor,
):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. A RaygestError ends it with a message and that error's exit status."""
    if sys.platform == "win32":
        sys.exit("error: raygest runs on Linux and macOS; on Windows, install it in WSL 2")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be UTF-8.
        sys.stdout.reconfigure(errors="backslashreplace")
    environment.prepare()
    # `ray job stop` sends SIGTERM, which is to clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    words = sys.argv[1:] if arguments is None else arguments
    s3_locations = re.findall(r"s3://.*", "\n".join(words))
    try:
        for location in s3_locations:
            storage.require_reachable(location)
        app(arguments, prog_name="raygest")
    except RaygestError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
