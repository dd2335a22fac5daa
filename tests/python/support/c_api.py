"""The C interface, through the package's generated declarations, for what its classes do not reach.

`c.add(...)` calls pln_add, and raises an Error unless its status is PLN_OK. `c.F32` is PLN_F32, and
`structs.pln_shape` is that struct. A NumPy array may stand for a pointer.
"""

import ctypes

import numpy as np
from package import planish

c, structs, Error = planish._c, planish._structs, planish.Error


def made(kind, verb, *arguments):
    """What pln_KIND_VERB makes, which is freed when it is dropped."""
    handle = planish._handle.Handle(getattr(c, f"{kind}_free"))
    getattr(c, f"{kind}_{verb}")(*arguments, handle)
    return handle


def handles(objects):
    return (ctypes.c_void_p * len(objects))(*(handle.value for handle in objects))


def ids(tokens):
    """The two arguments for a list of tokens."""
    return np.array(tokens, np.int32), len(tokens)


# These call a function whose last two parameters hand over ids or text, and their length.
ids_from, text_from = planish._tokenizer._ids_from, planish._tokenizer._text_from
