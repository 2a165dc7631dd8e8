"""Submits a transfer with the generated client, waits for it, and reads it back in each form.

usage: client.py CONTEXT_FILE
"""

import json
import sys
import time
from pathlib import Path

from spanlease_client import AuthenticatedClient
from spanlease_client.api.tasks import get_task
from spanlease_client.api.transfers import create_transfer, get_transfer, list_transfers, report_transfer
from spanlease_client.models import Code, Location, NewTransfer, Problem, State, Transfer

context = json.loads(Path(sys.argv[1]).read_text())
with AuthenticatedClient(context["url"], token=context["token"], raise_on_unexpected_status=True) as client:
    source = Location(endpoint="hq", path="/samples")
    request = NewTransfer(source=source, destination=Location(endpoint="aidc", path="/generated"), within_s=600)
    transfer = create_transfer.sync(client=client, body=request)
    assert isinstance(transfer, Transfer), transfer
    while transfer.state != State.SUCCEEDED:
        assert transfer.state not in (State.FAILED, State.REFUSED, State.PARTIAL), transfer
        time.sleep(0.1)
        transfer = get_transfer.sync(transfer.id, client=client)

    assert [it.id for it in list_transfers.sync(client=client).items] == [transfer.id]
    assert get_task.sync(transfer.id, client=client).id == transfer.id
    assert [it.path for it in report_transfer.sync(transfer.id, client=client).items] == ["file"]
    refusal = create_transfer.sync(client=client, body=NewTransfer(source=source, destination=source))
    assert isinstance(refusal, Problem) and refusal.code == Code.INVALID_REQUEST, refusal
