"""The process in which `raygest.louo` or `raygest.train` runs its study.

The request is the first line of its input. The end of that input interrupts it.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from raygest.cli.terminal import Terminal
from raygest.distributed import environment
from raygest.errors import RaygestError


class _Remembering(Terminal):
    folder = ""

    def results(self, results: dict[str, Any], folder: str) -> None:
        super().results(results, folder)
        self.folder = folder


def main() -> None:
    """Runs the study, and writes its folder or its error to the file that the request names."""
    request = json.loads(sys.stdin.readline())
    environment.prepare()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    outcome: dict[str, Any]
    try:
        with _Remembering() as terminal:
            with environment.importing():
                from raygest.runs.study import Study
                from raygest.workflows.louo import louo
                from raygest.workflows.train import train
            workflow = train if request["job"] == "train" else louo
            workflow(Study(**request["study"]), terminal)
        outcome = {"folder": terminal.folder}
    except RaygestError as error:
        outcome = {"error": str(error), "exit_status": error.exit_status}
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    Path(request["answer"]).write_text(json.dumps(outcome))


def _stop_with_the_caller() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
