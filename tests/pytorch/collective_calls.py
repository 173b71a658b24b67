"""One of the two ranks of test_torch_distributed.py. Rank r has the samples 2r and 2r + 1."""

import datetime
import os
import sys

import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn.functional as differentiable
from torch_support import named_rows, origins, plain, torch

rank = int(sys.argv[1])
dist.init_process_group(
    "gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2, timeout=datetime.timedelta(seconds=100)
)
world = dist.group.WORLD


def own():
    return origins()[2 * rank : 2 * rank + 2].clone()


def twice():
    return torch.cat([own(), own()])


def check(x):
    """Neither the result nor a sum with this rank's rows has a wrong record. Gives the rows that have one."""
    named_rows(x + torch.cat([own()] * (len(x) // 2)))
    return named_rows(x)


for is_async in (False, True):
    calls = {
        "all_reduce": lambda x, **how: dist.all_reduce(x, **how),
        "reduce": lambda x, **how: dist.reduce(x, 0, **how),
        "all_gather": lambda x, **how: dist.all_gather(list(x.chunk(2)), own(), **how),
        "all_gather from plain": lambda x, **how: dist.all_gather(list(x.chunk(2)), plain(own()), **how),
        "all_gather_into_tensor": lambda x, **how: dist.all_gather_into_tensor(x, own(), **how),
        "scatter": lambda x, **how: dist.scatter(x, [twice(), twice()] if rank == 0 else None, 0, **how),
        "reduce_scatter": lambda x, **how: dist.reduce_scatter(x, [twice(), twice()], **how),
        "reduce_scatter_tensor": lambda x, **how: dist.reduce_scatter_tensor(x, torch.cat([twice()] * 2), **how),
        "all_to_all_single": lambda x, **how: dist.all_to_all_single(x, twice(), **how),
    }
    for name, call in calls.items():
        x = twice()
        earlier = x[:]
        if work := call(x, async_op=is_async):
            work.wait()
        assert check(x) == check(earlier) == [], name

for is_list in (False, True):
    x = torch.empty(twice().shape)
    dist.all_gather(list(x.chunk(2)), own()) if is_list else dist.all_gather_into_tensor(x, own())
    assert check(x) == check(twice().copy_(x)) == []

x = twice()
dist.broadcast(x.data[:2], src=1)
assert check(x) == ([0, 1, 2, 3] if rank == 1 else [2, 3])

x, sent = twice(), own()
dist.gather(sent, list(x.chunk(2)) if rank == 0 else None, 0)
assert (check(x), check(sent)) == ([] if rank == 0 else [0, 1, 2, 3], [0, 1])

x = own()
dist.send(x, 1) if rank == 0 else dist.recv(x)
assert check(x) == ([0, 1] if rank == 0 else [])

x, sent = own(), own()
for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, x, 1 - rank)]):
    work.wait()
assert (check(x), check(sent)) == ([], [0, 1])

x = own().cfloat()
dist.all_reduce(x)
assert check(x.real) == []

sample = own()[0]
dist.all_reduce(sample)
assert ("id" in sample.meta, sample.affine) == (False, None)

assert check(torch.cat(differentiable.all_gather(own().requires_grad_())).detach()) == []
assert check(differentiable.all_reduce(own())) == []
for result in (functional.all_reduce(own(), "sum", world), functional.all_reduce(own()[0], "sum", world)):
    assert named_rows(own() + result) == []
    assert not getattr(functional.wait_tensor(result), "meta", None)
x = twice()
x[:2] = functional.all_gather_tensor(own(), 0, world)[2:]
assert check(x) == [2, 3]

objects = [None, None]
dist.all_gather_object(objects, own())
assert named_rows(torch.cat(objects)) == [0, 1, 2, 3]

if sys.argv[3:] == ["lightning"]:
    from lightning.fabric.utilities.distributed import _all_gather_ddp_if_available

    assert check(_all_gather_ddp_if_available(own(), world).flatten(0, 1)) == []

# This script still holds the group, so Gloo's threads live on. One that frees its last tensor while Python shuts down
# aborts the process, so leave without that shutdown.
dist.barrier()
os._exit(0)
