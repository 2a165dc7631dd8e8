"""One rank of a Gloo all-reduce. It is run as a script, with BYTES and ROUNDS, and prints each round's seconds."""

import json
import sys
import time

import torch
from torch import distributed

size, rounds = map(int, sys.argv[1:])
distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
# Whole numbers this small add up exactly.
pattern = torch.randint(1 << 20, [size // 4], generator=torch.Generator().manual_seed(0)).float()
seconds = []
for _ in range(rounds):
    tensor = pattern * (rank + 1)
    distributed.barrier()
    started = time.monotonic()
    distributed.all_reduce(tensor)
    seconds.append(time.monotonic() - started)
    if not torch.equal(tensor, pattern * sum(range(1, ranks + 1))):
        sys.exit("the sum is wrong")
distributed.barrier()
distributed.destroy_process_group()
print(json.dumps(seconds))
