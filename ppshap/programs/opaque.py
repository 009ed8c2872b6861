"""What code that no tape can look into needs of the program around it."""

from collections.abc import Callable

from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from ppshap.programs.handlers import Message


def site_values(model: Callable[[], object]) -> dict[str, Tensor]:
    """Run ``model``, and return each site as the model saw it: held, if an outer ``do`` says so."""
    with _Sites() as sites:
        model()
    return {name: message["value"] for name, message in sites.messages.items()}


class _Sites(Messenger):
    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[str, Message] = {}

    def _pyro_sample(self, msg: Message) -> None:
        if not site_is_subsample(msg):
            self.messages.setdefault(msg["name"], msg)  # `do` sends a copy after the original
