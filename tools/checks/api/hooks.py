"""Loaded by Schemathesis. It turns generated requests towards things that exist, and keeps them from ending the run."""

import json
import os
import random
import re
import uuid
from pathlib import Path
from typing import Any, TypeAlias
from urllib.request import Request, urlopen

import schemathesis
from schemathesis.core.parameters import ParameterLocation

from tools.checks.loopback import URL
from tools.rig import signature

Case: TypeAlias = schemathesis.Case[Any]
TOUR = json.loads(Path(os.environ["TOUR"]).read_text())
RUNNING: list[str] = []
DESTRUCTIVE = re.compile("cancel_|release_|remove_|revoke_|(set|change)_tenant_terms")
# What the JSON reader says of a body with the wrong shape, as opposed to what the broker says of its meaning.
WRONG_SHAPE = re.compile("(unknown|missing) (field|variant)|invalid (type|length)|invalid value: (integer|map)")


def is_valid(case: Case, location: ParameterLocation) -> bool:
    part = case.meta and case.meta.components.get(location)
    return not part or part.mode.is_positive


def use_known_values(case: Case, known: dict[str, Any], rng: random.Random) -> None:
    """Only valid parts are replaced, so that an invalid request stays invalid."""
    if known["path"] and is_valid(case, ParameterLocation.PATH):
        case.path_parameters = dict(known["path"])
    if known["query"] and is_valid(case, ParameterLocation.QUERY):
        case.query = case.query | known["query"]
    if case.meta and case.meta.generation.mode.is_positive and known["body"] and isinstance(case.body, dict):
        kept = {field: value for field, value in case.body.items() if "type" in case.body or rng.random() < 0.3}
        case.body = kept if "type" in kept else known["body"] | kept
        for header in ["Idempotency-Key", "If-Match", "If-None-Match"]:
            case.headers.pop(header, None)


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: Case, kwargs: dict[str, Any]) -> None:
    name = case.operation.definition.raw["operationId"]
    # The same case must always become the same request, or a failure could not be shrunk.
    rng = random.Random(repr(case))
    if name in TOUR["requests"] and case.meta and case.meta.phase.name != "stateful" and rng.random() < 0.75:
        use_known_values(case, TOUR["requests"][name], rng)
    # A key that an earlier scenario used would replay its answer, about something that it may since have removed.
    if case.meta and case.meta.phase.name == "stateful" and is_valid(case, ParameterLocation.HEADER):
        case.headers.pop("Idempotency-Key", None)
    if DESTRUCTIVE.match(name):
        for key, value in case.path_parameters.items():
            if str(value).lower() in TOUR["kept"]:
                case.path_parameters[key] = str(uuid.UUID(int=0))
    if name == "retire_signing_key" and case.query.get("force") in (True, "true"):
        case.query["force"] = "false"
    if name.startswith("follow_") and case.query.get("follow", True) in (True, "true", None, []):
        case.query["follow"] = "false"
    if name == "controller_callback" and isinstance(case.body, dict) and is_valid(case, ParameterLocation.HEADER):
        case.headers.update(signature(TOUR["controller_secret"], json.dumps(case.body)))


@schemathesis.hook
def after_call(context: schemathesis.HookContext, case: Case, response: schemathesis.Response) -> None:
    with open(os.environ["TALLY"], "a") as tally:
        print(case.operation.definition.raw["operationId"], response.status_code, file=tally)
    # Hundreds of tasks at once would test only the machine. A stateful run needs its own to stay.
    made = re.fullmatch("/v1/(transfers|reservations|schedules)(/{id}/repeat)?", case.path)
    if made and response.status_code == 201 and case.meta and case.meta.phase.name != "stateful":
        # A reservation's dry run is not stored.
        if made[1] != "reservations" or not response.json().get("dry_run"):
            RUNNING.append(f"{URL}/v1/{made[1]}/{response.json()['id']}/cancel")
        if len(RUNNING) > 3:
            cancel = Request(RUNNING.pop(0), headers={"authorization": f"Bearer {os.environ['TOKEN']}"}, method="POST")
            urlopen(cancel, timeout=60).close()


@schemathesis.check
def valid_shape_is_read(context: schemathesis.CheckContext, response: schemathesis.Response, case: Case) -> None:
    if response.status_code == 400 and case.meta and case.meta.generation.mode.is_positive:
        detail = response.json()["detail"]
        assert not WRONG_SHAPE.match(detail), f"the spec allows a shape that the broker cannot read: {detail}"
