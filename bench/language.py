"""Streamed, greedy chats with SmolLM2-135M (Q4_0), beside a bare loop on the same library, llama-server and Ollama.

LLAMA_SERVER and OLLAMA name those programs. GGUF_FILE names a copy of the model, which is otherwise converted once.
Every contender gets the same prompts, and none of them twice. Ollama has no `ignore_eos`, so its answers may be shorter.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chat_client import Messages
from kit.server import CHECKOUT
from language_contenders import Contender, bare_loop, despina, llama_server, ollama
from report import Row, Settings, at_least
from workloads import scratch_folder

OURS, BARE, UNIFIED, SPLIT, OLLAMA = "despina", "bare", "llama-server-unified", "llama-server-split", "ollama"
# How each is started, and the variable that names its program.
CONTENDERS = {
    OURS: (despina, None),
    BARE: (bare_loop, None),
    UNIFIED: (functools.partial(llama_server, unified=True), "LLAMA_SERVER"),
    SPLIT: (functools.partial(llama_server, unified=False), "LLAMA_SERVER"),
    OLLAMA: (ollama, "OLLAMA"),
}
PREFIX_TOKENS = 400
SPINNING_SECS = 0.3  # The last contender's threads go on for a moment.
# One token each.
WORDS = [
    "river",
    "horse",
    "garden",
    "winter",
    "king",
    "ship",
    "forest",
    "doctor",
    "bridge",
    "island",
    "storm",
    "bird",
]


def _chat(system: str, user: str) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def distinct_chats(random: Random, count: int) -> list[Messages]:
    """They differ from their first words on, so a cache has only the template's first tokens to give."""
    return [
        _chat(" ".join(random.sample(WORDS, 4)), f"Write a very long story about a {word}.")
        for word in random.sample(WORDS, count)
    ]


def chats_with_one_prefix(random: Random, count: int) -> list[Messages]:
    prefix = " ".join(random.choices(WORDS, k=PREFIX_TOKENS))
    return [_chat(prefix, f"Describe a {word} in detail.") for word in random.sample(WORDS, count)]


@dataclass(frozen=True)
class Load:
    name: str
    chats: Callable[[Random, int], list[Messages]]
    clients: int
    answer_tokens: int
    rounds: int = 1  # For each that is asked for.


ALONE = Load("1 client", distinct_chats, 1, 128, rounds=8)
TOGETHER = Load("8 clients", distinct_chats, 8, 128, rounds=3)
SHARED = Load("8 with one prefix", chats_with_one_prefix, 8, 8)
# V8 compiles a request's path during a server's first few hundred, which takes cores from the model.
WARM_UPS = [
    Load("warm-up", distinct_chats, 8, 64),
    *[Load("short warm-up", distinct_chats, 8, 6)] * 50,
    *[Load("lone warm-up", distinct_chats, 1, 128)] * 4,
]
LOADS = [ALONE, TOGETHER, SHARED]
# Each figure's heading, and its decimals.
COLUMNS = {"tokens/s": 1, "seconds": 2, "first ms": 0, "worst ms": 0, "prompts": 0, "answers": 0}

Figures = dict[str, float]


def measure(contender: Contender, load: Load, round_number: int) -> Figures:
    random = Random(f"{load.name} {round_number}")
    chats = load.chats(random, load.clients)
    start = time.perf_counter()
    answers = contender(chats, load.answer_tokens)
    seconds = time.perf_counter() - start
    first_ms = [answer.first_token_secs * 1000 for answer in answers]
    tokens = sum(answer.answer_tokens for answer in answers)
    prompts = sum(answer.prompt_tokens for answer in answers)
    figures = tokens / seconds, seconds, statistics.median(first_ms), max(first_ms), prompts, tokens
    return dict(zip(COLUMNS, figures, strict=True))


def model_file() -> Path:
    if given := os.environ.get("GGUF_FILE"):
        return Path(given).resolve()
    file = CHECKOUT / ".cache/smollm2-q4_0.gguf"
    if not file.exists():
        partial = file.with_suffix(".partial")
        subprocess.run([sys.executable, CHECKOUT / "examples/chat/convert.py", partial, "Q4_0"], check=True)
        partial.replace(file)
    return file


def chosen_contenders(wanted: list[str]) -> Iterator[str]:
    if unknown := [name for name in wanted if name not in CONTENDERS]:
        sys.exit(f"no contender is named {', '.join(unknown)}. Choose from {', '.join(CONTENDERS)}")
    for name, (_, variable) in CONTENDERS.items():
        if wanted and name not in (OURS, *wanted):
            continue
        if variable and not os.environ.get(variable):
            print(f"Skipped {name}: set {variable} to the program's path.")
        else:
            yield name


def rounds_of(names: list[str], rounds: int) -> dict[Load, dict[str, list[Figures]]]:
    file = model_file()
    found: dict[Load, dict[str, list[Figures]]] = {load: collections.defaultdict(list) for load in LOADS}
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        contenders = {name: stack.enter_context(CONTENDERS[name][0](file, scratch)) for name in names}
        for contender in contenders.values():
            for number, load in enumerate(WARM_UPS):
                measure(contender, load, number)
        for load in LOADS:
            for number in range(rounds * load.rounds):
                for name in names if number % 2 else reversed(names):
                    time.sleep(SPINNING_SECS)
                    found[load][name].append(measure(contenders[name], load, number))
    return found


def median_of(rounds: list[Figures], column: str) -> float:
    return statistics.median(figures[column] for figures in rounds)


def ratios(load: Load, rounds: dict[str, list[Figures]]) -> Iterator[Row]:
    """
    Above 1, Despina is the faster. The host's speed drifts, so each round gives a ratio, and their median counts.
    llama-server counts with whichever KV cache suits the load.
    """

    def speed(figures: Figures) -> float:
        return 1 / figures["seconds"] if load is SHARED else figures["tokens/s"]

    found = {
        name: sorted(speed(ours) / speed(theirs) for ours, theirs in zip(rounds[OURS], others, strict=True))
        for name, others in rounds.items()
    }
    medians = {name: statistics.median(each) for name, each in found.items()}
    best_server = min(filter(found.__contains__, (UNIFIED, SPLIT)), key=medians.__getitem__, default=None)
    targets = {BARE: None, best_server: 3} if load is SHARED else {BARE: 0.95, best_server: 1}
    for name in filter(found.__contains__, (BARE, best_server, OLLAMA)):
        title, ratio, quarter = f"{load.name}: speed over {name}", medians[name], len(found[name]) // 4
        detail = (
            f"the middle half of the rounds: {found[name][quarter]:.2f} to {found[name][-1 - quarter]:.2f}"
        )
        target = targets.get(name)
        yield at_least(title, ratio, target, detail) if target else Row(title, ratio, detail)


def run(settings: Settings) -> Iterator[Row]:
    """Also prints each contender's medians: the times to the first token, and the tokens of all its requests."""
    found = rounds_of(list(chosen_contenders(settings.contenders)), settings.rounds)
    for load, by_name in found.items():
        print(f"{load.name:24}{''.join(f'{column:>10}' for column in COLUMNS)}")
        for name, rounds in by_name.items():
            cells = (f"{median_of(rounds, column):10.{places}f}" for column, places in COLUMNS.items())
            print(f"  {name:22}{''.join(cells)}")
    for load, by_name in found.items():
        yield from ratios(load, by_name)
