"""Which of one person's images show the same eye, and which pairs must be compared to know.

Images that register form connected components. Each side's largest component is that eye, and an
image outside it is doubted. The number of pairs is linear in the number of images.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

Pair = tuple[int, int]
"""The numbers of the earlier and the later image."""
Links = Mapping[Pair, tuple[str, ...] | None]
"""For each compared pair: None if it did not register, else the landmarks that disagree."""

DOUBT_PREFIX = "registration: "
MISLABELLED = "mislabelled"
LEFT_OUT = "so it is left out of the eye's numbers"
_MAXIMUM_PARTNERS = 8  # enough for the seven standard fields


@dataclass(frozen=True, order=True)
class Member:
    """A measured image of a person. Members sort by visit, then by number."""

    visit_rank: int
    number: int
    side: str
    is_accepted: bool = False


@dataclass(frozen=True)
class Assignment:
    """The eye that an image belongs to, whether it counts there, and the doubts about that."""

    side: str
    is_included: bool
    doubts: tuple[str, ...]


def find_missing_pairs(members: Sequence[Member], links: Links) -> list[Pair]:
    """Return the pairs to compare next. Call again with their results until it returns none."""
    if pairs := _drop_compared_pairs(
        _pair_with_baselines(members, {m.number: m.side for m in members}), links
    ):
        return pairs
    components = _find_components(members, links)
    if pairs := _drop_compared_pairs(_pair_outliers(members, components), links):
        return pairs
    assignments = assign_eyes(members, links)
    included = [member for member in members if assignments[member.number].is_included]
    sides = {number: assignment.side for number, assignment in assignments.items()}
    return _drop_compared_pairs(_pair_with_baselines(included, sides), links)


def assign_eyes(members: Sequence[Member], links: Links) -> dict[int, Assignment]:
    """Assign each image to an eye. Until every pair is compared, a mismatch is no doubt."""
    components = _find_components(members, links)
    sides = [_get_side(component) for component in components]
    sizes = defaultdict(list)
    for side, component in zip(sides, components, strict=True):
        sizes[side].append(len(component))
    largest = {side: sorted(counts)[-2:] for side, counts in sizes.items()}
    refused = {number for pair, link in links.items() if link is None for number in pair}
    landmark_doubts = _find_landmark_doubts(links)
    assignments = {}
    for side, component in zip(sides, components, strict=True):
        is_refused = any(member.number in refused for member in component)
        is_smaller = len(component) < largest[side][-1]
        is_tied = largest[side] == [len(component)] * 2
        for member in component:
            is_included = not (is_refused and is_smaller) or member.is_accepted
            doubts = list(landmark_doubts.get(member.number, ()))
            if is_refused and (is_smaller or is_tied):
                doubts.append(
                    f"its vessels do not match the other images of this eye ({MISLABELLED}, or "
                    f"too little overlap){'' if is_included else f', {LEFT_OUT}'}"
                )
            elif is_refused and len(component) == 1:
                doubts.append(
                    "it is the only image of this eye and does not match the person's other "
                    f"images ({MISLABELLED}?)"
                )
            if member.side and member.side != side:
                doubts.append(f"its side is {member.side}, but its vessels match the {side} eye")
            texts = tuple(DOUBT_PREFIX + doubt for doubt in doubts)
            assignments[member.number] = Assignment(side, is_included, texts)
    return assignments


def _drop_compared_pairs(pairs: Iterator[tuple[Member, Member]], links: Links) -> list[Pair]:
    numbers = ((min(pair).number, max(pair).number) for pair in pairs)
    return [pair for pair in dict.fromkeys(numbers) if pair not in links]


def _pair_with_baselines(
    members: Sequence[Member], sides: Mapping[int, str]
) -> Iterator[tuple[Member, Member]]:
    """Pair each eye's images of its first visit with each other, and with all its later ones."""
    for side in sorted(set(sides.values())):
        eye = sorted(member for member in members if sides[member.number] == side)
        first = [m for m in eye[:_MAXIMUM_PARTNERS] if m.visit_rank == eye[0].visit_rank]
        yield from combinations(first, 2)
        yield from ((baseline, later) for later, baseline in product(eye[len(first) :], first))


def _pair_outliers(
    members: Sequence[Member], components: list[list[Member]]
) -> Iterator[tuple[Member, Member]]:
    """Pair the images that may belong elsewhere with some of the person's others, of each side."""
    by_side = defaultdict(list)
    for member in sorted(members):
        by_side[member.side].append(member)
    if (
        len(members) == len(by_side)
        and "" not in by_side
        and members[0].visit_rank == members[-1].visit_rank
    ):
        return  # one image of each eye, at one visit
    visited = set()
    for component in sorted(components, key=len, reverse=True):
        side = _get_side(component)
        is_eye = side and side not in visited and len(component) > 1
        visited.add(side)
        for member in () if is_eye else component:
            for others in by_side.values():
                yield from ((member, m) for m in others[:_MAXIMUM_PARTNERS] if m != member)


def _find_components(members: Sequence[Member], links: Links) -> list[list[Member]]:
    components = {member.number: [member] for member in members}
    for pair, link in links.items():
        smaller, larger = sorted((components[number] for number in pair), key=len)
        if link is not None and smaller is not larger:
            larger += smaller
            components.update((member.number, larger) for member in smaller)
    return sorted(sorted(group) for group in {id(g): g for g in components.values()}.values())


def _get_side(component: Sequence[Member]) -> str:
    """Return the commonest known side, and in a tie that of the earliest image."""
    counts = Counter(member.side for member in component if member.side)
    return counts.most_common(1)[0][0] if counts else ""


def _find_landmark_doubts(links: Links) -> dict[int, list[str]]:
    """Of two images that disagree, doubt the one that disagrees more often, or else both."""
    registered = {pair: link for pair, link in links.items() if link is not None}
    totals = Counter(number for pair in registered for number in pair)
    counts = Counter((n, name) for pair, link in registered.items() for n in pair for name in link)
    partners = defaultdict(list)
    for pair, link in sorted(registered.items()):
        for name, (number, other) in product(link, (pair, pair[::-1])):
            rank, other_rank = (
                (counts[n, name] / totals[n], counts[n, name]) for n in (number, other)
            )
            if rank >= other_rank:
                partners[number, name].append(other)
    doubts = defaultdict(list)
    for (number, name), others in partners.items():
        doubts[number].append(f"its {name} disagrees with that of image no. {others[0]}")
    return doubts
