"""A prompt with its options, in the forms that C takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _constraints, _drafter, _options, _structs
from ._errors import ArgumentError
from ._handle import Handle
from ._image import Image


class Request:
    """It serves one reply, since its constraint and its parser follow that reply."""

    def __init__(
        self,
        tokens: NDArray[np.int32],
        images: list[Image],
        options: Mapping[str, Any],
        info: _structs.pln_model_info,
        constraint: Handle | None = None,
        parser: Handle | None = None,
    ) -> None:
        if len(tokens) == 0:
            raise ArgumentError("the prompt is empty: there is no token to continue")
        self.tokens, self.images = tokens, images
        self.adapter = _options.adapter_name(options.get("adapter"))
        self.parser, self._constraint = parser, constraint
        self.schema_class = _constraints.schema_class(options)
        # What its Python callbacks have raised.
        self.failures: list[BaseException] = []
        self.options = _options.for_c(options, info.sampling)
        if (drafter := options.get("drafter")) is not None:
            self.options.drafter = _drafter.for_c(drafter, self.failures)
        mask = options.get("mask")
        if constraint or mask is not None:
            self.options.fill_mask = _constraints.mask_callback(
                mask, info.vocabulary, self.failures
            )
            self.options.mask_user = constraint.value if constraint else None
