"""A drafter that is a Python function."""

import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

from . import _structs

Drafter = Callable[[Sequence[int], int], Iterable[SupportsIndex]]


def for_c(drafter: Drafter, failures: list[BaseException]) -> Any:
    """A pointer to a pln_drafter for one reply.

    An exception cannot cross C, so it goes to `failures`, and the function is not called again.
    """
    if not callable(drafter):
        raise TypeError("drafter must be a function of the ids so far and a count")
    tokens: list[int] = []

    def propose(user: object, state: object, query: Any, guesses: Any) -> int:
        if failures:
            return 0
        try:
            asked, made = query.contents, 0
            tokens.extend(asked.tokens[len(tokens) : asked.count])
            for guess in itertools.islice(drafter(tokens.copy(), asked.most), asked.most):
                guesses[made] = guess.__index__()
                made += 1
        except BaseException as failure:
            failures.append(failure)
            return 0
        return made

    return ctypes.pointer(_structs.pln_drafter(propose=_structs.pln_drafter_propose(propose)))
