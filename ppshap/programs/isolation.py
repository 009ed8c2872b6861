"""Keeping a user's global state apart from the runs that ppshap makes."""

import gc
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

import numpy as np
import pyro
import torch

# Pyro's handler stack, the global generators and the default dtype are shared by all threads.
_LOCK = threading.RLock()
# New objects between collections. At Python's 2,000, a long tape is mostly spent being traversed.
_GARBAGE = 500_000


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Hide the caller's handlers, and put generators and the parameter store back afterwards."""
    store = pyro.get_param_store()
    with _LOCK, pyro.poutine.block(), store.scope(store.get_state()), torch.random.fork_rng([]):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        thresholds = gc.get_threshold()
        try:
            reseed(seed)
            gc.set_threshold(thresholds[0] and max(thresholds[0], _GARBAGE))
            yield
        finally:
            gc.set_threshold(*thresholds)
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def reseed(seed: int) -> None:
    """Fix what a model draws from the global generators, outside ``pyro.sample``."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def outside_inference_mode[**P, T](entry_point: Callable[P, T]) -> Callable[P, T]:
    """Let training use autograd, whatever mode the caller is in."""

    @wraps(entry_point)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        gradients = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            return entry_point(*args, **kwargs)

    return wrapped
