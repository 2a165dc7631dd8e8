"""What the benchmarks, checks, scenarios and soak share. It imports none of them.

`Cluster` starts every broker and agent. `Wan`, `Routed`, `Veth`, `Sites` and `Replicated` are layouts of it.
"""

from .api import PORT, Answer, Client, Json, Refused, from_now, new_secret, send, signature
from .checks import Failed, check_usage, expect, run_all, select, wait_for
from .cluster import ADMIN_CONTEXT, LOCAL, TENANT_CONTEXT, TIMEOUT_S, Cluster, running
from .lab import Lab
from .process import BINARY, TOOLS, Process, cpu_seconds, memory_mib, peak_memory_mib, print_logs
from .replicated import BALANCER_HOST, Replicated
from .routed import Routed
from .sites import TORCH, Sites
from .veth import Veth
from .wan import Link, Wan
