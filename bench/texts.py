"""Texts to embed. Their lengths are log-normal, with a median of 16 words."""

import numpy as np

PROSE = (
    "Despina is the third closest moon of Neptune. It was found in 1989 in pictures from a passing spacecraft, "
    "and it is small, dark and irregular. Its orbit lies just inside one of the planet's rings and is slowly "
    "decaying, so that one day it may fall into the atmosphere or break up and become a new ring."
)


def make_texts(count: int = 512) -> list[str]:
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(16), 0.8, count).round().astype(int), 1, 200)
    return [" ".join(random.choice(PROSE.split(), length)) for length in lengths]
