"""An Airflow 3 DAG whose training task runs only once the samples have arrived.

The workers need the package `spanlease`, and SPANLEASE_CONTEXT in their environment.
"""

import logging
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

import spanlease

log = logging.getLogger(__name__)


@task(retries=3, retry_delay=timedelta(minutes=5), execution_timeout=timedelta(hours=12))
def stage(params: dict[str, str], ti: Any) -> str:
    """A retry sends only what is still missing."""
    logged_at = 0.0

    def log_progress(transfer: spanlease.types.Transfer) -> None:
        nonlocal logged_at
        if time.monotonic() > logged_at + 30:
            logged_at = time.monotonic()
            log.info("transfer %s: %s", transfer["id"], spanlease.describe(transfer))

    try:
        transfer = spanlease.submit(
            params["source"], params["destination"], within=params["within"], labels={"dag": ti.dag_id}
        )
        try:
            done = spanlease.wait(transfer, progress=log_progress)
        except BaseException:
            # The task has timed out or was stopped, and its transfer must not go on alone.
            with suppress(spanlease.Error):
                spanlease.cancel(transfer)
            raise
    except (spanlease.InvalidRequest, spanlease.NotAllowed, spanlease.Cancelled) as error:
        # No retry would cure these. Any other error, such as a refusal, is worth one.
        raise AirflowFailException(str(error)) from error
    log.info("transfer %s: %s", done["id"], spanlease.describe(done))
    return params["destination"]


@task
def train(samples: str) -> None:
    """Your own work goes here."""
    log.info("training on %s", samples)


@dag(schedule=None, params={"source": "hq:/samples", "destination": "aidc:/samples", "within": "3h"})
def train_after_data() -> None:
    train(stage())


train_after_data()
