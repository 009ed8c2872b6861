"""Awkward ways to compute a number from two others, and random programs made of them."""

import contextvars
import copy
import itertools
import os
import random
import time
import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import tensor


def through_data(a, b):
    a = a.clone()
    a.data.clamp_(max=b)
    return a


def through_detach(a, b):
    a = a.clone()
    a.detach().add_(b)
    return a


def xor_in_place(a, b):
    on = a > 0
    before = on.double()
    on ^= b > 0
    return before + 2 * on


def shift_in_place(a, b):
    count = (a > 0).long() + 1
    alias = count.view(1)
    count <<= (b > 0).long()
    return alias[0].double()


def compare_in_place(a, b):
    return a.clone().gt_(b) - a


def strided_writes(a, b):
    grid = torch.zeros(3, 2)
    column = grid.T[1]
    grid[1] += a
    grid[::2, 1] = b
    column.mul_(a)
    return (grid * torch.arange(6.0).view(3, 2)).sum()


def reshaped_in_place(a, b):
    grid = torch.stack([a, b, a * b, a - b]).view(2, 2)
    grid.t_().unsqueeze_(0)
    return grid[0, 0, 1] + grid.flatten()[2]


def permuted_result(a, b):
    grid = torch.stack([a, b, a * b, a - b]).view(2, 2).T + 1
    return grid[0, 1] * grid.T.reshape(-1)[1]


def sampled_index(a, b):
    table = tensor([0.5, -1.0])
    return table[(a > 0).long()] * b + table[1] + table[0]


def write_at_sampled_index(a, b):
    table = torch.zeros(2)
    table[(a > 0).long()].add_(b)
    return table[1]


def changed_constant(a, b):
    weights = np.zeros(2)
    shared, total = torch.from_numpy(weights), 0
    for weights[0] in (1.0, 2.0):
        total = total + (shared * a).sum()
    return total + b


def write_under_numpy(a, b):
    buffer = torch.zeros(1)
    array = buffer.numpy()
    buffer[0] = a
    return b + float(array[0])


def into_out(a, b):
    result = torch.zeros(())
    torch.mul(a, b, out=result)
    return result


def rebound_data(a, b):
    result = torch.zeros(())
    result.data = a * b
    return result


def autograd(a, b):
    x = a.clone().requires_grad_()
    return torch.autograd.grad((x * b).sin(), x)[0]


def out_of_sight(a, b):
    with torch._C.DisableTorchFunction():
        return a * b


def caught(a, b):
    try:
        return torch.linalg.cholesky((a + 3).view(1, 1))[0, 0]
    except RuntimeError:
        return b


def quietly(a, b):
    with warnings.catch_warnings(action="ignore"):
        return a * b


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x


RECORDED = {
    "data": through_data,
    "detach": through_detach,
    "xor": xor_in_place,
    "shift": shift_in_place,
    "compare in place": compare_in_place,
    "strided writes": strided_writes,
    "reshaped in place": reshaped_in_place,
    "permuted result": permuted_result,
    "sampled index": sampled_index,
    "changed constant": changed_constant,
    "Parameter": lambda a, b: torch.nn.Parameter(a * 1) * b,
    "own function": lambda a, b: Square.apply(a) - b,
    "reflected": lambda a, b: (1 - a) * 2 ** b.tanh() + 1 / (2 + a.abs()) + 7 % (1.5 + b**2),
    "where method": lambda a, b: a.where(a > b, 2 * b),
    "clamp": lambda a, b: a.clamp(min=b).clip(-1, tensor(1.0)) + torch.max(a, b),
    "complex": lambda a, b: torch.complex(a, b).conj().mul(1j).real,
    "bits": lambda a, b: (a.view(torch.int64) < 0) * b,
    "unbind": lambda a, b: sum(w * x for w, x in zip((1, -2), torch.stack([a, b]), strict=True)),
    "seeded generator": lambda a, b: a * np.random.default_rng(0).normal() + b,
    "deep copy": lambda a, b: copy.deepcopy(a) * b,
    "NumPy scalar": lambda a, b: a * np.float32(0.5) + (b > np.float64(0.25)),
    "silenced warnings": quietly,
}
UNRECORDED = {
    "vmap": lambda a, b: torch.vmap(torch.sin)(torch.stack([a, b])).prod(),
    "closure under vmap": lambda a, b: torch.vmap(lambda w: w * a)(torch.ones(2)).sum() + b,
    "func.grad": lambda a, b: torch.func.grad(lambda x: (x * x).sin())(a) + b,
    "autograd": autograd,
    "out": into_out,
    "rebound data": rebound_data,
    "write at sampled index": write_at_sampled_index,
    "write under NumPy": write_under_numpy,
    "out of sight": out_of_sight,
    "legacy constructor": lambda a, b: torch.Tensor([a, b]).prod(),
    "caught error": caught,
    "bincount": lambda a, b: torch.bincount((torch.stack([a, b]) > 2).long()).double().mean(),
}


class Calendar:
    days = 0

    def __init__(self):
        self.day, self.last = 0, tensor(0.0)
        self.counter, self.array = torch.zeros(()), np.zeros(1)

    def by_attribute(self):
        self.day += 1
        return self.day % 20 == 0

    def by_class(self):
        Calendar.days += 1
        return Calendar.days % 20 == 0

    def by_tensor(self):
        return self.counter.add_(1) % 20 == 0

    def by_array(self):
        self.array += 1
        return self.array[0] % 20 == 0

    def by_last_run(self):
        before, self.last = self.last, pyro.sample("storm", dist.Bernoulli(0.05))
        return before


def by_closure():
    day = 0

    def storm():
        nonlocal day
        day += 1
        return day % 20 == 0

    return storm


def by_default(days=[0]):  # noqa: B006
    days[0] += 1
    return days[0] % 20 == 0


def by_context():
    day = contextvars.ContextVar("day", default=0)
    return lambda: day.set(day.get() + 1) and day.get() % 20 == 0


def by_store():
    pyro.get_param_store()["day"] = day = pyro.param("day", tensor(0.0)).detach() + 1
    return day % 20 == 0


def by_tensors_attribute():
    holder = torch.zeros(())
    holder.day = 0

    def storm():
        holder.day += 1
        return holder.day % 20 == 0

    return storm


def by_iterator(iterator):
    return lambda: next(iterator)


def by_loop(iterator):
    def storm():
        for day in iterator:
            return day

    return storm


def by_list():
    days = [True] + [False] * 19
    return lambda: days.append(days.pop(0)) or days[0]


def storms():
    while True:
        yield from [False] * 19 + [True]


# Each makes a function that is true in one run of 20, by means that no tape can hold.
STORMS = {
    "fresh generator": lambda: lambda: np.random.default_rng().random() < 0.05,
    "fresh RandomState": lambda: lambda: np.random.RandomState().rand() < 0.05,
    "fresh Random": lambda: lambda: random.Random().random() < 0.05,
    "urandom": lambda: lambda: int.from_bytes(os.urandom(4)) % 20 == 0,
    "clock": lambda: lambda: hash(str(time.perf_counter_ns())) % 20 == 0,
    "cycle": lambda: by_iterator(itertools.cycle([False] * 19 + [True])),
    "generator": lambda: by_iterator(storms()),
    "loop": lambda: by_loop(storms()),
    "list": by_list,
    "closure": by_closure,
    "context variable": by_context,
    "parameter store": lambda: by_store,
    "tensor's attribute": by_tensors_attribute,
    "default": lambda: by_default,
    "attribute": lambda: Calendar().by_attribute,
    "class": lambda: Calendar().by_class,
    "tensor": lambda: Calendar().by_tensor,
    "array": lambda: Calendar().by_array,
    "last run": lambda: Calendar().by_last_run,
}


def _scaled(loc, scale=1.0):
    return loc * scale


def _changed_later(name, loc):
    kept = pyro.deterministic(name, value := 2 * loc)
    value += 1
    return kept


def _counted(loc):
    return dist.TransformedDistribution(
        dist.Poisson(1 + loc.sigmoid()), dist.transforms.AffineTransform(0.0, 0.5)
    )


SITES = {
    "normal": lambda name, loc: pyro.sample(name, dist.Normal(loc, 0.5)),
    "masked": lambda name, loc: pyro.sample(name, dist.Laplace(loc, 0.5).mask(False)),
    "arguments": lambda name, loc: pyro.sample(name, _scaled, loc, scale=3.0),
    "deterministic": lambda name, loc: pyro.deterministic(name, loc),
    "scaled count": lambda name, loc: pyro.sample(name, _counted(loc)),
    "cut-off": lambda name, loc: pyro.sample(name, dist.Normal(1.0 * (loc >= CUT_OFF), 1.0)),
    "changed later": _changed_later,
}
CUT_OFF = tensor(0.1)


def random_program(seed):
    """Return a program, its sites, and whether it is made only of what must be batched.

    Each construct acts in one run of 20, so that a few trial runs would not show it frozen.
    """
    rng = random.Random(seed)
    functions = RECORDED | UNRECORDED if seed % 3 == 0 else RECORDED
    sites = list(SITES) if seed % 3 == 0 else list(SITES)[:-1]
    plan = [
        (rng.choice(list(functions)), rng.choice(sites), rng.choices(range(i + 2), k=2))
        for i in range(rng.randint(2, 4))
    ]

    def program():
        values = [pyro.sample("x0", dist.Normal(0.0, 1.0), obs=tensor(3.0))]
        values.append(pyro.sample("x1", dist.Normal(0.0, 1.0)))
        for i, (function, site, (a, b)) in enumerate(plan, 2):
            acts = pyro.sample(f"acts{i}", dist.Bernoulli(0.05))
            loc = values[a].tanh() + acts * functions[function](values[a], values[b])
            values.append(SITES[site](f"x{i}", loc))
        return pyro.deterministic("y", sum(values))

    plain = all(function in RECORDED and site != "changed later" for function, site, _ in plan)
    return program, [f"x{i}" for i in range(len(plan) + 2)], plain
