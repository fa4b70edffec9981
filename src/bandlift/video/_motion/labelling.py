"""Choosing one of several candidate motions for each pixel, by semi-global matching."""

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import kernel


def mismatch(first: Floats, second: Floats, colour_weight: float) -> Floats:
    """Return how unlike two images of features are at each pixel, from 0 to about 2.

    The features are those of `shared_features`. The sign of an edge is ignored.
    """
    cost = np.empty(first.shape[:2], np.float32)
    _mismatch(first.reshape(-1), second.reshape(-1), cost.reshape(-1), np.float32(colour_weight))
    return cost


def choose(costs: Floats, penalties: Floats) -> Bytes:
    """Return the cheapest label of each pixel, where a change of label costs a penalty.

    Args:
        costs: (labels, rows, columns).
        penalties: (rows, columns). Low on edges, where outlines are likely.
    """
    down = np.zeros_like(costs)
    _sweep(costs, penalties, down)
    # Sweeping the first sweep's result lets evidence turn a corner.
    turned = np.stack([cv2.transpose(plane) for plane in down])
    across = np.zeros_like(turned)
    _sweep(turned, cv2.transpose(penalties) * 3, across)
    labels = np.zeros(across.shape[1:], np.uint8)
    _cheapest(across, labels)
    return np.asarray(cv2.transpose(labels), np.uint8)


@kernel
def _mismatch(first: Array, second: Array, cost: Array, weight: np.float32) -> None:
    for pixel in range(len(cost)):
        at = 4 * pixel
        one, two = first[at] - second[at], first[at + 1] - second[at + 1]
        colour = one * one + two * two
        ax, ay, bx, by = first[at + 2], first[at + 3], second[at + 2], second[at + 3]
        agreement = abs(ax * bx + ay * by)
        edge = ax * ax + ay * ay + bx * bx + by * by - agreement - agreement
        cost[pixel] = weight * colour / (colour + np.float32(8)) + edge


@kernel
def _sweep(costs: Array, penalties: Array, totals: Array) -> None:
    """Add the cost of the best path through each pixel and label, along the columns."""
    labels, rows, columns = costs.shape
    for direction in range(2):
        carried = np.zeros((labels, columns), np.float32)
        least = np.zeros(columns, np.float32)
        for step in range(rows):
            row = rows - 1 - step if direction else step
            share = np.float32(direction)  # a pixel's own cost counts once
            penalty = penalties[row]
            for label in range(labels):
                path, cost, total = carried[label], costs[label, row], totals[label, row]
                for x in range(columns):
                    before = min(path[x] - least[x], penalty[x])
                    path[x] = before + cost[x]
                    total[x] += before + share * cost[x]
            for x in range(columns):
                least[x] = carried[0, x]
            for label in range(1, labels):
                for x in range(columns):
                    least[x] = min(least[x], carried[label, x])


@kernel
def _cheapest(costs: Array, labels: Array) -> None:
    for row in range(costs.shape[1]):
        least, best = costs[0, row], labels[row]
        for label in range(1, len(costs)):
            cost = costs[label, row]
            for x in range(len(cost)):
                best[x] = label if cost[x] < least[x] else best[x]
                least[x] = min(least[x], cost[x])
