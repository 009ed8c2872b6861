"""Each function of the kernel against torch's."""

import math
from inspect import signature

import numpy as np
import pytest
import torch

from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import DRAWS, Graph, Sink
from ppshap.kernel.program import Program
from ppshap.tapes.elementwise import FUNCTIONS

TORCH = FUNCTIONS | {"copysign": torch.copysign, "copy": torch.clone, "between": torch.clamp}
TORCH["where"] = lambda condition, a, b: torch.where(condition != 0, a, b)
DTYPES = [torch.float32, torch.float64]
CORNERS = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, 3, -3, math.inf, -math.inf, math.nan]


def on_kernel(operation, inputs):
    graph = Graph()
    node = graph.apply(operation, *(graph.given(i, 1, DRAWS)[0] for i in range(len(inputs))))
    program = Program(graph, {"out": Sink("store", [node])})
    arrays = {i: x.numpy()[None, None] for i, x in enumerate(inputs)}
    return torch.from_numpy(program(arrays, ["out"], inputs[0].dtype)["out"].ravel())


def arguments(name, operation, dtype):
    """Return every combination of corners, then ordinary numbers, then some of every size."""
    count = sum(p.default is p.empty for p in signature(operation).parameters.values())
    count = {"maximum": 2, "minimum": 2, "copysign": 2}.get(name, count)
    count = 1 if name in ("abs", "ceil", "floor", "sqrt", "trunc") else count
    rng, info = np.random.default_rng(0), torch.finfo(dtype)
    corners = np.stack(np.meshgrid(*[CORNERS] * count)).reshape(count, -1)
    widest = 1e4 if name in ("cos", "sin", "tan") else info.max
    sizes = np.exp(rng.uniform(math.log(info.tiny * 1e-3), math.log(widest), (count, 3000)))
    ordinary = [rng.uniform(-scale, scale, (count, 3000)) for scale in (1, 10, 800)]
    near_one = 1 - np.exp(rng.uniform(-37, 0, (count, 500)))
    parts = [corners, *ordinary, near_one, sizes * rng.choice([-1, 1], sizes.shape)]
    return list(torch.tensor(np.hstack(parts)).to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_agree_to_the_last_bit(name, dtype):
    inputs = arguments(name, EXACT[name], dtype)
    if name.startswith("clamp"):  # their bounds are constants
        inputs[1:] = [x.nan_to_num(0.25) for x in inputs[1:]]
    truth = torch.from_numpy(np.sqrt(inputs[0].abs().numpy())) if name == "sqrt" else None
    inputs = [inputs[0].abs()] if name == "sqrt" else inputs
    truth = TORCH[name](*inputs).to(dtype) if truth is None else truth
    torch.testing.assert_close(
        on_kernel(EXACT[name], inputs), truth, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_the_others_are_within_a_few_roundings(name, dtype):
    inputs, info = arguments(name, APPROXIMATE[name], dtype), torch.finfo(dtype)
    truth = TORCH[name](*(x.double() for x in inputs)).to(dtype)
    # A power carries the rounding of its logarithm, and the others cancel near their zeros.
    roundings = {"pow": 2 * math.log(info.max), "erfinv": 200 if dtype == torch.float64 else 16}
    rtol = info.eps * roundings.get(name, 16)
    atol = info.eps * 2 if name in ("logaddexp", "logit") else info.tiny * 1e3
    found = on_kernel(APPROXIMATE[name], inputs)
    torch.testing.assert_close(found, truth, rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["cos", "sigmoid", "sin", "tanh"])
def test_bounded_functions_stay_within_their_bounds(name, dtype):
    x = torch.cat(
        [
            torch.linspace(-50, 50, 100_001),
            torch.arange(-99, 99) * math.pi / 2,
            7.0 ** torch.arange(40),
        ]
    )
    assert on_kernel(APPROXIMATE[name], [x.to(dtype)]).abs().max() <= 1
