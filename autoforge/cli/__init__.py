"""The command line: it parses, calls the Python API, and prints."""

import atexit
import gc
import io
import json
import os
import sys
from typing import NoReturn

from autoforge.errors import HarnessError, TaskError, UsageError, without_passwords

MISTAKE, OUR_FAULT, INTERRUPTED = 2, 70, 130


def main() -> NoReturn:
    # A quick command would spend a fifth of its time looking for garbage among its imports, and again on exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would read every installed package's metadata
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must print in any locale
    try:
        from typer import Abort

        from autoforge.cli.commands import app

        try:
            sys.exit(app(prog_name="autoforge", standalone_mode=False))
        except Abort:
            raise KeyboardInterrupt from None
    except KeyboardInterrupt:
        stop_before_starting()
    except TaskError as error:
        _fail(str(error), MISTAKE, file=without_passwords(str(error.path)), line=error.line)
    except UsageError as error:
        _fail(str(error), MISTAKE)
    except HarnessError as error:
        _fail(f"this is a fault of autoforge or of the machine, and not of a kernel: {error}", OUR_FAULT)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's own copy of Click does not export its errors
            raise
        _fail(f"{error.format_message()} See autoforge --help.".strip(), MISTAKE)


def stop_before_starting() -> NoReturn:
    reason = "Interrupted before any kernel was run."
    outcome = {"ok": False, "status": "unchecked", "stage": None, "reason": reason, "device": None, "timed": False}
    print(json.dumps({**outcome, "results": [], "interrupted": True}) if _wants_json() else reason)
    sys.exit(INTERRUPTED)


def _wants_json() -> bool:
    """What follows `--` belongs to the user's program."""
    return "--json" in sys.argv[: sys.argv.index("--") if "--" in sys.argv else None]


def _fail(message: str, status: int, **details: object) -> NoReturn:
    message = without_passwords(message)  # a store's URL may have been given in another argument's place
    print(f"error: {message}", file=sys.stderr)
    if _wants_json():
        print(json.dumps({"ok": False, "error": message, **details}))
    sys.exit(status)
