import os
from contextlib import closing

import pytest

from differential.player import Player
from differential.steps import Generator
from servers import start_redis

SEEDS = [int(os.environ["INTEROP_SEED"])] if "INTEROP_SEED" in os.environ else range(20)
STEPS = 1000


@pytest.fixture
def redis_port(tmp_path):
    with start_redis(tmp_path) as port:
        yield port


def compare(seed, moment, expected, actual):
    if actual != expected:
        pytest.fail(
            f"replay with INTEROP_SEED={seed} tests/interop/run -k random\n"
            f"{moment}\nRedis:    {expected}\ncorecast: {actual}",
            pytrace=False,
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_commands_are_answered_as_redis_answers(port, redis_port, seed):
    generator = Generator(seed)
    with closing(Player(redis_port)) as redis, closing(Player(port)) as broker:
        for number in range(STEPS):
            step = generator.step()
            compare(seed, f"step {number}: {step}", redis.play(step), broker.play(step))
        compare(seed, "after the last step", redis.drain(), broker.drain())
