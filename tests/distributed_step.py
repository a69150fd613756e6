"""Takes a compiled training step in two local processes, and compares the shared gradients with eager mode's.

The argument is a file through which the processes find each other.
"""

import copy
import os
import sys

import torch
from torch import distributed, multiprocessing, nn

from lanefold._dynamo import backend


def step(rank, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(512, 600), nn.LayerNorm(600), nn.GELU(), nn.Linear(600, 512))
    # Small buckets make Dynamo cut the graph between them.
    ours, theirs = (nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1) for _ in range(2))
    torch.manual_seed(rank + 1)
    x = torch.randn(6, 512)
    torch.compile(ours, backend=backend, options={"strict": True})(x).square().sum().backward()
    theirs(x).square().sum().backward()
    gradients = [[parameter.grad for parameter in each.parameters()] for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    multiprocessing.start_processes(step, (sys.argv[1],), nprocs=2, start_method="fork")
