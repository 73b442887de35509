"""The handlers of the hub's methods."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from acphub.protocol.methods import TRAITS

H = TypeVar("H", bound=Callable[..., Awaitable[object]])


class Method(NamedTuple):
    handler: Callable[[Any, Any], Awaitable[object]]
    params: Any


class Methods(dict[str, Method]):
    """Handlers by name. The hub passes a method that is not here to the agent."""

    def add(self, name: str, params: Any = None) -> Callable[[H], H]:
        """Register `async handler(call, params: SomeType)`. `protocol/methods.py` has its traits.

        It returns the result or raises `RpcError`. Handlers begin in the order in which their
        requests came. One is cancelled by `$/cancel_request`, and when its connection closes.
        """

        assert name in TRAITS, f"{name} is not in protocol/methods.py"

        def register(handler: H) -> H:
            self[name] = Method(handler, params or handler.__annotations__["params"])
            return handler

        return register
