"""Groups of threads, from Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from package import planish


def test_ranks_share_bytes_and_tensors():
    whole = np.random.default_rng(0).standard_normal((3, 2, 5), dtype=np.float32)

    def work(group):
        assert group.broadcast(b"x" * group.rank, root=2) == b"xx"
        assert group.gather(bytes([group.rank])) == [b"\0", b"\1", b"\2"]
        g, own = planish.Graph(group.device), whole[group.rank]
        share = np.ascontiguousarray(own[:, : group.rank + 1])
        joined = g.all_gather(share, group, widths=[1, 2, 3])
        values = [joined, g.all_reduce(own, group), g.broadcast(own, group, root=1)]
        return [g.eval(value).numpy() for value in values]

    with ThreadPoolExecutor(3) as threads:
        for joined, total, second in threads.map(work, planish.Group.of_threads(["cpu"] * 3)):
            assert np.array_equal(joined, np.hstack([whole[r, :, : r + 1] for r in range(3)]))
            assert np.array_equal(total, whole[0] + whole[1] + whole[2])
            assert np.array_equal(second, whole[1])


def test_a_rank_that_closes_is_missed():
    first, second = planish.Group.of_threads(["cpu", "cpu"])
    second.close()
    with pytest.raises(planish.DeviceError, match="rank 1 has left"):
        first.gather(b"")
