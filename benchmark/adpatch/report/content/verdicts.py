"""The tests between arms, in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adpatch.analysis.statistics import Difference
from adpatch.report.content import phrases
from adpatch.report.content.document import Verdict

MOST_NAMED = 4


def turned(pair: Difference) -> Difference:
    """The same test, with the arm that scored higher first."""
    if pair.mean is None or pair.mean >= 0:
        return pair
    low, high, t = (None if value is None else -value for value in (pair.high, pair.low, pair.t))
    return replace(pair, first=pair.second, second=pair.first, mean=-pair.mean, low=low, high=high, t=t)


def winner(pairs: Sequence[Difference]) -> str | None:
    """The arm that is significantly better than every other, if there is one."""
    arms = {arm for pair in pairs for arm in (pair.first, pair.second)}
    wins = [turned(pair).first for pair in pairs if pair.significant]
    return next((arm for arm in wins if wins.count(arm) == len(arms) - 1), None)


def verdict(about: str, means: Mapping[str, float], pairs: Sequence[Difference], metric: str = "accuracy") -> Verdict:
    """`means` is in percent, and has the arms that finished a repeat."""
    if not means:
        return Verdict(about, "No arm has finished, so there is no verdict.", "")
    leader = max(means, key=lambda arm: means[arm])
    if len(means) == 1:
        return Verdict(about, f"{leader} has a mean {metric} of {means[leader]:.1f}%.", "No other arm has a score.")
    spread = f"Mean {metric} is {phrases.percent_span(min(means.values()), means[leader])}."
    tested = [turned(pair) for pair in pairs if pair.p is not None]
    if not tested:
        cause = "A test needs two repeats or more, and a difference that varies between them."
        return Verdict(about, "The differences cannot be tested, so there is no verdict.", f"{spread} {cause}")

    wins = [pair for pair in tested if pair.significant]
    untested = f" {len(pairs) - len(tested)} of {len(pairs)} pairs could not be tested." * (len(tested) < len(pairs))
    if best := winner(pairs):
        closest = min((pair for pair in wins if pair.first == best), key=lambda pair: pair.mean or 0)
        others = closest.second if len(pairs) == 1 else "every other arm"
        return Verdict(about, f"{best} is more accurate than {others}.", f"{spread} {_gap(closest)}")
    if wins:
        beaten: dict[str, list[str]] = {}
        for pair in sorted(wins, key=lambda pair: -means[pair.first]):
            beaten.setdefault(pair.first, []).append(pair.second)
        ahead: dict[tuple[str, ...], list[str]] = {}
        for arm, losers in beaten.items():
            ahead.setdefault(tuple(losers), []).append(arm)
        claims = [
            f"{_some(arms)} {'is' if len(arms) == 1 else 'are'} more accurate than {_some(losers)}."
            for losers, arms in ahead.items()
        ]
        headline = f"{len(wins)} of {len(pairs)} pairs differ, but no arm is shown to be better than all others."
        rest = " The other tested pairs are not distinguishable." * (len(wins) < len(tested))
        return Verdict(about, headline, f"{spread} {' '.join(claims)}{rest}{untested}")
    widest = max(tested, key=lambda pair: pair.mean or 0)
    arms = {arm for pair in tested for arm in (pair.first, pair.second)}
    some = any(pair.first not in arms or pair.second not in arms for pair in pairs)
    headline = f"The {len(arms)} arms{' that could be tested' * some} are not distinguishable in {metric}."
    detail = f"That does not show that they are equally good. {spread} {_gap(widest)}{untested}"
    return Verdict(about, headline, detail)


def _gap(pair: Difference) -> str:
    assert pair.mean is not None and pair.low is not None and pair.high is not None
    return (
        f"{pair.first} leads {pair.second} by {100 * pair.mean:.1f} points "
        f"({'unadjusted ' * (pair.low > 0 and not pair.significant)}95% interval "
        f"{phrases.interval(100 * pair.low, 100 * pair.high)}, "
        f"Holm-adjusted {phrases.p_is(phrases.p_value(pair.p_holm))}, {phrases.count(pair.repeats, 'repeat')})."
    )


def _some(arms: Sequence[str]) -> str:
    if len(arms) > MOST_NAMED + 1:
        arms = [*arms[:MOST_NAMED], f"{len(arms) - MOST_NAMED} others"]
    return phrases.listed(arms)
