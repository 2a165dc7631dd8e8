"""DistributedDataParallel, on Gloo or NCCL. Each step all-reduces 37 MB of gradients.

Start one on each host, in any order, by torchrun or with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set.
"""

import argparse
import hashlib
import os
from pathlib import Path

import safetensors.torch
import torch
from torch import distributed, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--save", type=Path, help="where rank 0 writes the final weights")
parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo", help="nccl needs a GPU for each rank")
args = parser.parse_args()

if args.backend == "nccl":
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    torch.set_default_device("cuda")
distributed.init_process_group(args.backend)
rank = distributed.get_rank()
# Each rank draws its own samples. Its first weights are replaced by rank 0's.
torch.manual_seed(rank)
layers = nn.Sequential(nn.Linear(1024, 2560), nn.ReLU(), nn.Linear(2560, 2560), nn.ReLU(), nn.Linear(2560, 10))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(1, args.steps + 1):
    samples = torch.randn(32, 1024)
    loss = nn.functional.cross_entropy(model(samples), samples[:, :10].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item()}", flush=True)

weights = safetensors.torch.save(layers.state_dict())
print(f"weights {hashlib.sha256(weights).hexdigest()}")
if args.save and rank == 0:
    args.save.write_bytes(weights)
distributed.barrier()
distributed.destroy_process_group()
