"""The client of Spanlease: copy data by a deadline, and reserve bandwidth across a WAN.

Each function is the method of that name of a `Client`, for the context file that SPANLEASE_CONTEXT names at the call.
Results are the REST API's own bodies, as dictionaries that `spanlease.types` describes. Warnings go to the logger
"spanlease".
"""

import functools
import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from . import types
from ._arguments import CopyArguments, QuoteArguments, ReserveArguments
from ._client import Client
from ._errors import (
    Cancelled,
    Error,
    Failed,
    InvalidRequest,
    NotAllowed,
    NotFound,
    Partial,
    Refused,
    TimedOut,
    TryAgain,
)
from ._lease import Lease, Share
from ._progress import describe

__all__ = [
    "Cancelled",
    "Client",
    "CopyArguments",
    "Error",
    "Failed",
    "InvalidRequest",
    "Lease",
    "NotAllowed",
    "NotFound",
    "Partial",
    "QuoteArguments",
    "Refused",
    "ReserveArguments",
    "Share",
    "TimedOut",
    "TryAgain",
    "cancel",
    "copy",
    "describe",
    "quote",
    "reserve",
    "show",
    "submit",
    "types",
    "wait",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _function(method: Callable[Concatenate[Client, _Arguments], _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(method)
    def function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return method(Client(), *args, **kwargs)

    # So that help() shows no `self`, and pickle finds it here.
    signature = inspect.signature(method)
    vars(function)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    function.__module__, function.__qualname__ = __name__, method.__name__
    return function


cancel = _function(Client.cancel)
copy = _function(Client.copy)
quote = _function(Client.quote)
reserve = _function(Client.reserve)
show = _function(Client.show)
submit = _function(Client.submit)
wait = _function(Client.wait)

# A traceback then names `spanlease.Refused`, which is what its reader would catch.
for _class in [Error, *Error.__subclasses__()]:
    _class.__module__ = __name__
