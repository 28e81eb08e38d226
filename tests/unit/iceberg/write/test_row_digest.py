"""Comparing rows by their hashes, and telling whether they are sorted."""

import math
from contextlib import closing

import pyarrow as pa
import pytest

from lakepact_iceberg.write.row_digest import RowEncoder


@pytest.fixture(scope="module")
def encoder():
    with closing(RowEncoder()) as opened:
        yield opened


def test_neither_order_nor_batches_change_a_digest(encoder):
    rows = [pa.array([1, 2, None]), pa.array([[0.5], None, [math.nan, None]], pa.large_list(pa.float64()))]
    whole = encoder.digest(rows)
    assert encoder.digest([array.take([2, 0, 1]) for array in rows]) == whole
    assert sum(encoder.digest([array[part] for array in rows]) for part in (slice(1), slice(1, 3))) == whole


@pytest.mark.parametrize(
    ("one", "other"),
    [
        pytest.param([[1, 2], [3, 4]], [[1, 2], [4, 3]], id="values-swapped-between-rows"),
        pytest.param([[1, 1, 2]], [[1, 2, 2]], id="another-row-repeated"),
        pytest.param([[0.0]], [[-0.0]], id="sign-of-zero"),
        pytest.param([["ab"], ["c"]], [["a"], ["bc"]], id="text-moved-between-columns"),
        pytest.param([[b"\0", b""]], [[b"", b""]], id="zero-byte"),
        pytest.param([[[1], []]], [[[1], None]], id="empty-list"),
        pytest.param([[{"a": 1}, {"a": None}]], [[{"a": 1}, None]], id="null-struct"),
    ],
)
def test_different_rows_have_different_digests(encoder, one, other):
    assert encoder.digest(list(map(pa.array, one))) != encoder.digest(list(map(pa.array, other)))


@pytest.mark.parametrize(
    ("direction", "is_sorted"),
    [("DESC NULLS LAST", True), ("DESC NULLS FIRST", False), ("ASC NULLS LAST", False)],
)
def test_rows_are_sorted_only_in_their_own_direction(encoder, direction, is_sorted):
    assert (encoder.sorted_range([pa.array([3, 3, -1, None])], [direction]) is not None) == is_sorted
