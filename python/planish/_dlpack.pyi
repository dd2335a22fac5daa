def lend(
    owner: object,
    address: int,
    device: tuple[int, int],
    code_and_bits: tuple[int, int],
    shape: tuple[int, ...],
    flags: int,
    versioned: bool,
    /,
) -> object:
    """A capsule around row-major memory. It holds `owner` until its consumer has finished."""

def borrow(
    capsule: object, /
) -> tuple[object, int, tuple[int, int, int], tuple[int, ...], tuple[int, ...] | None, int]:
    """Takes a capsule over.

    Gives what keeps the memory alive, the address, the element's code, bits and lanes, the shape,
    the strides and the flags.
    """
