"""The command line, in this process or in one of its own."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from unittest.mock import patch

from raygest.cli import main


def raygest(*arguments, status=0):
    """What a command that needs no Ray prints: its output, or for a failure its errors."""
    out, errors, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        patch.dict(os.environ),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
    ):
        try:
            main(list(map(str, arguments)))
        except SystemExit as end:
            assert end.code == status, out.getvalue() + errors.getvalue()
        finally:
            signal.signal(signal.SIGTERM, handler)
    return errors.getvalue() if status and errors.getvalue() else out.getvalue()


def raygest_json(*arguments, status=0):
    return json.loads(raygest(*arguments, "--json", status=status))


def command(*arguments):
    return [sys.executable, "-m", "raygest", *map(str, arguments)]


def raygest_process(*arguments, status=0, **options):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr
