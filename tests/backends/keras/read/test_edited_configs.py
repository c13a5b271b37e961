"""Whatever is done to a config, it is read as a valid graph or refused with a clear error."""

import random

from tools.fuzz_keras_config import accepts, configs, edited


def test_the_unedited_configs_are_read():
    assert all(map(accepts, configs()))


def test_edited_configs():
    rng, seeds = random.Random(0), configs()
    outcomes = [accepts(edited(seeds, rng.randrange)) for _ in range(4000)]
    assert 0.1 < sum(outcomes) / len(outcomes) < 0.9
