"""`make check-python`: the wheel's examples with the real programs, and what takes as long as a lease."""

import os
import sys
from collections.abc import Callable

from tools.checks.loopback import expect_isolated
from tools.rig import run_all, running, select

from .airflow_dag import airflow
from .leases import extension, lapse, late, outage, route
from .service import Service
from .slurm import slurm
from .training import training

CASES = [slurm, airflow, training, lapse, outage, extension, route, late]


def main() -> None:
    cases = select("make check-python", CASES, sys.argv[1:], root=True)
    expect_isolated()

    def run(case: Callable[[Service], None]) -> None:
        with running(Service) as service:
            os.environ["SPANLEASE_CONTEXT"] = str(service.tenant_context)
            case(service)

    run_all(cases, run)


if __name__ == "__main__":
    main()
