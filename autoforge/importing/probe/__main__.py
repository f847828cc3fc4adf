"""The probe's process: it answers each request with a checked draft, or with the error."""

import contextlib
import sys
import traceback
import warnings

import torch

from autoforge.errors import HarnessError, TaskError, UsageError
from autoforge.harness.processes import die_with_parent, inherited
from autoforge.importing.probe import from_definition, from_function, from_problem
from autoforge.importing.process import Checked
from autoforge.importing.request import Request

_IMPORTERS = {
    "function": from_function.import_function,
    "kernelbench": from_problem.import_problem,
    "definition": from_definition.import_definition,
}


def main() -> None:
    die_with_parent()
    caller = inherited()
    sys.dont_write_bytecode = True  # nothing is left in the user's folders
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError):
        while True:
            caller.send(_answer(caller.receive()))


def _answer(request: Request) -> Checked | Exception:
    try:
        return _IMPORTERS[request.kind](request)
    except TaskError as error:  # its place is in a draft that nobody will see
        return UsageError(error.cause if error.cause.endswith((".", "?")) else f"{error.cause}.")
    except UsageError as error:
        return error
    except Exception:
        return HarnessError(traceback.format_exc())


main()
