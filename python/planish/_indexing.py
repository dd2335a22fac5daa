"""What NumPy's basic indexing takes from a shape."""

import operator
from types import EllipsisType
from typing import SupportsIndex

from ._errors import ArgumentError

Index = SupportsIndex | slice | EllipsisType | None
Key = Index | tuple[Index, ...]


def _spelt_out(key: Key, rank: int) -> list[Index]:
    """The key with a slice for each axis that it leaves to `...`, or leaves out."""
    indices = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, index in enumerate(indices) if index is Ellipsis]
    named = sum(index is not None and index is not Ellipsis for index in indices)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if named > rank:
        raise IndexError(f"there are {named} indices, but the value has {rank} axes")
    place = ellipses[0] if ellipses else len(indices)
    indices[place : place + 1] = [slice(None)] * (rank - named)
    return indices


def _entry(index: object, axis: int, size: int) -> range:
    axes: int = getattr(index, "ndim", 0)
    if isinstance(index, bool) or not isinstance(index, SupportsIndex) or axes > 0:
        raise TypeError(
            f"an index is an integer, a slice, ... or None, not {type(index).__name__}: "
            "for an array of indices, use Graph.gather_rows"
        )
    number = operator.index(index)
    if not -size <= number < size:
        raise IndexError(f"index {number} is out of range for axis {axis}, of size {size}")
    return range(number % size, number % size + 1)


def ranges_of(key: Key, shape: tuple[int, ...]) -> tuple[list[range], list[int]]:
    """The entries that a key takes of each axis, and the result's shape: [1] for one element."""
    ranges: list[range] = []
    result = []
    for index in _spelt_out(key, len(shape)):
        axis = len(ranges)
        if index is None:
            result.append(1)
        elif isinstance(index, slice):
            ranges.append(range(shape[axis])[index])
            result.append(len(ranges[-1]))
            if not ranges[-1]:
                raise ArgumentError(f"the slice of axis {axis} is empty, and a value cannot be")
        else:
            ranges.append(_entry(index, axis, shape[axis]))
    return ranges, result or [1]
