from ._reply import RawPiece

def new_log() -> tuple[object, int, int]:
    """A log, its address, and the address of the on_piece that appends to it."""

def take(log: object, /) -> list[tuple[int, RawPiece]]:
    """Empties a log. Each piece comes after the address that was its callback's `user`."""
