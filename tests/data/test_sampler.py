import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.spec import Training
from finetune_runtime.data.sampler import BatchSampler, make_micro_batches
from finetune_runtime.engine.distributed import DistContext


@given(st.integers(1, 200), st.integers(1, 64), st.integers(1, 9), st.integers(1, 9), st.integers(0, 3))
def test_an_epoch_has_every_row_once_however_it_is_divided(
    rows, batch_size, workers, micro_batch_size, epoch
):
    sampler = BatchSampler(rows, Training(batch_size=batch_size))
    seen = [
        row
        for step in range(epoch * sampler.steps_per_epoch, (epoch + 1) * sampler.steps_per_epoch)
        for rank in range(workers)
        for piece in make_micro_batches(
            DistContext(rank, workers, None).share_of(sampler.batch(step), rank),
            np.ones(rows),
            micro_batch_size,
            None,
        )
        for row in piece
    ]
    assert sorted(seen) == list(range(rows))


def test_the_order_is_the_same_in_every_release():
    """A checkpoint holds only a step, so a change here would make resumed runs skip and repeat rows."""
    sampler = BatchSampler(10, Training(batch_size=5, seed=7))
    assert [sampler.batch(step).tolist() for step in (0, 2)] == [[0, 1, 5, 7, 6], [9, 8, 5, 6, 2]]
    assert BatchSampler(10, Training(batch_size=5, seed=8)).batch(0).tolist() != sampler.batch(0).tolist()
