"""Pairing the equal items of two sequences, in order and in near-linear time."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

Pair = tuple[int, int]

# Up to this many items on each side, the alignment is exact.
_WINDOW = 4096


def align(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Pair]:
    """Positions of a long common subsequence, rising on both sides."""
    codes: dict[Hashable, int] = {}
    a, b = ([codes.setdefault(item, len(codes)) for item in side] for side in (left, right))
    shared = set(a) & set(b)
    in_a, in_b = ([i for i, code in enumerate(side) if code in shared] for side in (a, b))
    pairs = _trimmed([a[i] for i in in_a], [b[j] for j in in_b], use_landmarks=True)
    return [(in_a[i], in_b[j]) for i, j in pairs]


def stretches(pairs: Sequence[Pair], left: int, right: int) -> Iterator[tuple[range, range]]:
    """The positions between pairs, where both sides have some. `left` and `right` are lengths."""
    last_i = last_j = -1
    for i, j in (*pairs, (left, right)):
        if i - last_i > 1 and j - last_j > 1:
            yield range(last_i + 1, i), range(last_j + 1, j)
        last_i, last_j = i, j


def _trimmed(a: list[int], b: list[int], *, use_landmarks: bool) -> list[Pair]:
    most = min(len(a), len(b))
    head = next((i for i in range(most) if a[i] != b[i]), most)
    tail = next((i for i in range(most - head) if a[-1 - i] != b[-1 - i]), most - head)
    inner_a, inner_b = a[head : len(a) - tail], b[head : len(b) - tail]
    if use_landmarks and max(len(inner_a), len(inner_b)) > _WINDOW:
        inner = _between_landmarks(inner_a, inner_b)
    else:
        inner = _in_windows(inner_a, inner_b)
    return [
        *((i, i) for i in range(head)),
        *((head + i, head + j) for i, j in inner),
        *((len(a) - i, len(b) - i) for i in range(tail, 0, -1)),
    ]


def _between_landmarks(a: list[int], b: list[int]) -> list[Pair]:
    """Items that occur once on each side hold the alignment across insertions of any length."""
    in_a, in_b = Counter(a), Counter(b)
    position = {code: j for j, code in enumerate(b) if in_b[code] == 1 == in_a[code]}
    landmarks = longest_rising([(i, position[c]) for i, c in enumerate(a) if c in position])
    pairs = list(landmarks)
    for rows, columns in stretches(landmarks, len(a), len(b)):
        part = _trimmed(
            a[rows.start : rows.stop], b[columns.start : columns.stop], use_landmarks=False
        )
        pairs += ((rows[i], columns[j]) for i, j in part)
    return sorted(pairs)


def longest_rising(pairs: list[Pair]) -> list[Pair]:
    """The most of `pairs`, which rise on the left, that rise on the right too."""
    ends: list[int] = []  # by length, the lowest position at which a chain ends
    lengths = []
    for _, j in pairs:
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    chain: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _in_windows(a: list[int], b: list[int]) -> list[Pair]:
    """Only the first half of a window is trusted, since its end cuts both sides at random."""
    pairs: list[Pair] = []
    top = left = 0
    half = _WINDOW // 2
    while top < len(a) and left < len(b):
        found = _longest_common(a[top : top + _WINDOW], b[left : left + _WINDOW])
        is_last = top + _WINDOW >= len(a) and left + _WINDOW >= len(b)
        kept = found if is_last else [p for p in found if max(p) < half] or found[:half]
        pairs += ((top + i, left + j) for i, j in kept)
        if is_last:
            break
        down, across = (kept[-1][0] + 1, kept[-1][1] + 1) if kept else (half, half)
        top, left = top + down, left + across
    return pairs


def _longest_common(a: list[int], b: list[int]) -> list[Pair]:
    """Exact, with each row of the usual table held as the bits of one integer.

    The table is over suffixes, so that tracing it runs forwards and pairs items early. A clear
    bit marks a column that lengthens the subsequence.
    """
    masks: dict[int, int] = {}
    for bit, code in enumerate(reversed(b)):
        masks[code] = masks.get(code, 0) | 1 << bit
    full = (1 << len(b)) - 1
    rows = [full]
    for code in reversed(a):
        hits = rows[-1] & masks.get(code, 0)
        rows.append(((rows[-1] + hits) | (rows[-1] - hits)) & full)
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(a) - i] >> (len(b) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return pairs
