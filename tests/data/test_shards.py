import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from finetune_runtime.data.sampler import make_micro_batches
from finetune_runtime.data.shards import Shards, write_shards


@given(st.lists(st.integers(0, 9), min_size=1).filter(sum), st.integers(0, 2000), st.data())
def test_any_rows_come_back_from_any_layout(tmp_path_factory, sizes, shard_bytes, data):
    batches = [
        pa.record_batch({"n": part}) for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    ]
    shards = Shards(write_shards(tmp_path_factory.mktemp("shards"), "rows", batches, shard_bytes))
    wanted = data.draw(st.lists(st.integers(0, sum(sizes) - 1), min_size=1))

    assert shards.take(np.array(wanted))["n"].to_pylist() == wanted
    assert shards.column("n").to_pylist() == list(range(sum(sizes)))


@given(st.lists(st.integers(1, 50)), st.integers(1, 9), st.integers(1, 200))
def test_pieces_hold_every_row_once_and_keep_their_limits(sizes, max_rows, max_tokens):
    sizes = np.array(sizes, dtype=int)
    pieces = make_micro_batches(np.arange(len(sizes)), sizes, max_rows, max_tokens)

    assert sorted(row for piece in pieces for row in piece) == list(range(len(sizes)))
    assert all(len(piece) <= max_rows for piece in pieces)
    assert all(len(piece) == 1 or len(piece) * sizes[piece].max() <= max_tokens for piece in pieces)
