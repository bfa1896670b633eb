"""Chooses the sequences that run, and gives each its next token."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from token_batch import CHUNK_TOKENS, Batch, Network, Sequence

# A sequence that has had this many tokens in a row gives way to one that has had none.
TURN_TOKENS = 64
# A batch may be padded to twice its tokens, and by this many for each row.
FREE_PADDING_TOKENS = 128


class TokenScheduler:
    """A sequence that is set aside keeps only its tokens, and reads them again when it comes back."""

    def __init__(self, network: Network, slots: int, cache_tokens: float, start_tokens: int) -> None:
        """`start_tokens` bounds the sequences that begin in one forward pass."""
        self._network = network
        self._slots = slots
        self._cache_tokens = cache_tokens
        self._start_tokens = start_tokens
        self._batches: list[Batch] = []

    def step(self, wanted: list[Sequence]) -> None:
        held = [each for batch in self._batches for each in batch.sequences]
        chosen = self._choose([each for each in held if each in wanted], wanted)
        self._drop([each for each in held if each not in chosen])
        self._merge()
        for group in self._groups([each for each in chosen if each not in held]):
            for each in group:
                each.has_run, each.tokens_at_start = True, len(each.tokens)
            with _failing(group):
                self._batches.append(Batch(self._network, group))
        for batch in self._batches:
            with _failing(batch.sequences):
                batch.step()

    def _choose(self, running: list[Sequence], wanted: list[Sequence]) -> list[Sequence]:
        waiting = sorted(
            (each for each in wanted if each not in running), key=lambda each: each.waiting_since
        )
        # Those with the longest turn come last, and are the first to give way.
        running.sort(key=_turn)
        while not self._fits(running):
            running.pop()
        while waiting and self._fits([waiting[0], *running]):
            running.insert(0, waiting.pop(0))
        for fresh in (each for each in waiting if not each.has_run):
            trial = [fresh, *running]
            while not self._fits(trial) and _turn(trial[-1]) >= TURN_TOKENS:
                trial.pop()
            # Room that is already free belongs to the head of the queue.
            if len(trial) > len(running) or not self._fits(trial):
                break
            running = trial
        return running

    def _fits(self, sequences: list[Sequence]) -> bool:
        tokens = sum(each.size for each in sequences)
        return len(sequences) <= 1 or (len(sequences) <= self._slots and tokens <= self._cache_tokens)

    def _drop(self, leaving: list[Sequence]) -> None:
        for each in leaving:
            each.waiting_since, each.tokens_at_start = time.monotonic(), len(each.tokens)
        batches, self._batches = self._batches, []
        for batch in batches:
            rows = [row for row, each in enumerate(batch.sequences) if each not in leaving]
            with _failing(batch.sequences):
                if 0 < len(rows) < len(batch.sequences):
                    batch.keep(rows)
                if rows:
                    self._batches.append(batch)

    def _merge(self) -> None:
        if not self._network.can_pad:
            return
        batches, self._batches = self._batches, []
        for batch in batches:
            host = next((each for each in self._batches if _can_merge(each, batch)), None)
            if host is None:
                self._batches.append(batch)
                continue
            self._batches.remove(host)
            with _failing(host.sequences + batch.sequences):
                host.absorb(batch)
                self._batches.append(host)

    def _groups(self, starting: list[Sequence]) -> list[list[Sequence]]:
        groups: list[list[Sequence]] = []
        for each in sorted(starting, key=lambda each: each.size):
            if groups and self._can_start_together([*groups[-1], each]):
                groups[-1].append(each)
            else:
                groups.append([each])
        return groups

    def _can_start_together(self, group: list[Sequence]) -> bool:
        lengths = {len(each.tokens) for each in group}
        return (
            (self._network.can_pad or (self._network.has_plain_cache and len(lengths) == 1))
            and max(lengths) <= CHUNK_TOKENS
            and _padded_size(group) <= min(self._start_tokens, 2 * sum(each.size for each in group))
        )


def _turn(sequence: Sequence) -> int:
    return len(sequence.tokens) - sequence.tokens_at_start


def _padded_size(sequences: list[Sequence]) -> int:
    width = max(len(each.tokens) for each in sequences) + max(each.source_length for each in sequences)
    return width * len(sequences)


def _can_merge(first: Batch, second: Batch) -> bool:
    both = first.sequences + second.sequences
    allowed = sum(2 * each.size + FREE_PADDING_TOKENS for each in both)
    return first.has_read_prompts and second.has_read_prompts and _padded_size(both) <= allowed


@contextmanager
def _failing(sequences: list[Sequence]) -> Iterator[None]:
    """A fault, such as a lack of memory, fails only the sequences of its batch."""
    try:
        yield
    except Exception as error:
        for each in sequences:
            each.error = error
