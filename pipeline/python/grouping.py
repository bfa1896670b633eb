"""Divides texts among forward passes, so that little is spent on padding."""

from __future__ import annotations


def group_by_length(lengths: list[int], pass_cost: int, max_tokens: int) -> list[list[int]]:
    """
    The cheapest groups of indices, if a pass costs its padded tokens and `pass_cost` more.
    Only a lone text may exceed `max_tokens`.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # For the shortest 0, 1, 2... texts: the least cost, and where the last group then starts.
    best = [(0, 0)]
    for stop, index in enumerate(order, 1):
        first = max(stop - max(max_tokens // lengths[index], 1), 0)
        costs = ((best[at][0] + pass_cost + (stop - at) * lengths[index], at) for at in range(first, stop))
        best.append(min(costs))
    groups, stop = [], len(order)
    while stop:
        start = best[stop][1]
        groups.append(order[start:stop])
        stop = start
    return groups[::-1]
