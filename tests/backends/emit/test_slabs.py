import numpy as np
import pytest

from weightport.backends.emitted import slabs
from weightport.ir.weights import Weight


@pytest.mark.parametrize(
    "shape", [(), (5,), (40_000,), (2, 3), (190, 333), (1, 1, 201, 170), (3, 3, 67, 91), (2, 20_000), (2, 3, 4, 50, 90)]
)
def test_slabs_are_the_bytes_of_any_view_in_c_order(shape):
    generator = np.random.default_rng(0)
    array = generator.random(shape, dtype="float32")
    views = [array, array.T, np.flip(array), array.transpose(generator.permutation(array.ndim))]
    for view in [*views, np.broadcast_to(array, (2, *shape))]:
        assert b"".join(slabs(Weight.of(view))) == view.tobytes()
