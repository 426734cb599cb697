"""The tests on AUC, in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adpatch.analysis.statistics import AucVerdict, Difference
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


def verdict(about: str, means: Mapping[str, float], tests: AucVerdict, reference: str | None = None) -> Verdict:
    """`means` holds the mean AUC in percent of each arm that finished a repeat."""
    if not means:
        return Verdict(about, "No arm has finished, so there is no verdict.", "")
    spread = f"Mean AUC on the whole test set is {phrases.decimal_span(min(means.values()), max(means.values()))}%."
    if tests.reason:
        return Verdict(about, "There are scores, but no verdict.", f"{spread} {tests.reason}")
    tested = [turned(pair) for pair in tests.pairs if pair.p is not None]
    if any(pair.significant for pair in tested):
        headline, details = _differences_found(means, tests.pairs, reference)
        details.append(_against_chance(tests.chance))
    elif not tests.widest:
        headline, details = _against_chance(tests.chance), []
    else:
        headline = _no_difference(tested, tests.pairs, reference)
        details = ["That does not show that the arms are equally good.", _gap(turned(tests.widest)), tests.power]
        if any(test.significant or _is_perfect(test) for test in tests.chance):
            details.append(_against_chance(tests.chance))
        else:
            headline = f"{headline.removesuffix('.')}, and no arm is shown to be better than chance."
    if untested := len(tests.pairs) - len(tested):
        details.append(f"{untested} of {phrases.count(len(tests.pairs), 'pair')} could not be tested.")
    return Verdict(about, headline, " ".join(filter(None, [*details, spread])))


def _differences_found(
    means: Mapping[str, float], pairs: Sequence[Difference], reference: str | None
) -> tuple[str, list[str]]:
    """The headline and the sentences that follow it."""
    wins = [turned(pair) for pair in pairs if pair.significant]
    ties = [pair for pair in pairs if _is_tie(pair)]
    if reference:
        above = [pair.first for pair in wins if pair.second == reference]
        below = [pair.second for pair in wins if pair.first == reference]
        claims = [f"{_have(arms)} a {word} AUC" for word, arms in (("higher", above), ("lower", below)) if arms]
        gaps = [_gap(pair) for pair in sorted(wins, key=lambda pair: pair.second != reference)[:MOST_NAMED]]
        # By name, because not every arm that differs has its gap quoted.
        rest = [f"{_are([pair.first for pair in ties])} not distinguishable from {reference}."] if ties else []
        return f"{' and '.join(claims)} than the reference, {reference}.", gaps + rest
    if best := winner(pairs):
        closest = min((pair for pair in wins if pair.first == best), key=lambda pair: pair.mean or 0)
        others = closest.second if len(pairs) == 1 else "every other arm"
        return f"{best} has a higher AUC than {others}.", [_gap(closest)]
    beaten: dict[str, list[str]] = {}
    for pair in sorted(wins, key=lambda pair: -means[pair.first]):
        beaten.setdefault(pair.first, []).append(pair.second)
    ahead: dict[tuple[str, ...], list[str]] = {}
    for arm, losers in beaten.items():
        ahead.setdefault(tuple(losers), []).append(arm)
    first, *others_ahead = [f"{_have(arms)} a higher AUC than {_some(losers)}" for losers, arms in ahead.items()]
    headline = f"{first}, but no arm is shown to be better than all others."
    rest = ["The other tested pairs are not distinguishable."] if ties else []
    return headline, [f"{claim}." for claim in others_ahead] + rest


def _no_difference(tested: Sequence[Difference], pairs: Sequence[Difference], reference: str | None) -> str:
    arms = {arm for pair in tested for arm in (pair.first, pair.second)}
    which = " that could be tested" if any({pair.first, pair.second} - arms for pair in pairs) else ""
    if reference:
        return f"No arm{which} is distinguishable in AUC from the reference, {reference}."
    if not which and len(tested) < len(pairs):
        return "No pair of arms that could be tested is distinguishable in AUC."
    return f"The {len(arms)} arms{which} are not distinguishable in AUC."


def _against_chance(tests: Sequence[Difference]) -> str:
    better = [test.first for test in tests if test.significant and (test.mean or 0) > 0]
    worse = [test.first for test in tests if test.significant and (test.mean or 0) < 0]
    ties = [test.first for test in tests if _is_tie(test)]
    if len(better) == len(tests) > 1:
        return "Every arm is better than chance."
    findings = {"better than": better, "worse than": worse, "not distinguishable from": ties}
    clauses = [f"{_are(arms)} {finding} chance" for finding, arms in findings.items() if arms]
    if perfect := [test.first for test in tests if _is_perfect(test)]:
        clauses.insert(0, f"{_have(perfect)} an AUC of 100% in every repeat, which cannot be tested against chance")
    return f"{'; '.join(clauses)}." if clauses else ""


def _gap(pair: Difference) -> str:
    assert pair.mean is not None and pair.low is not None and pair.high is not None
    # Otherwise an interval that leaves out 0 would seem to contradict the verdict.
    interval = "unadjusted 95% interval" if pair.low > 0 and not pair.significant else "95% interval"
    p = f"p = {phrases.p_value(pair.p_holm)}".replace("= <", "<")
    return (
        f"{pair.first} leads {pair.second} by {100 * pair.mean:.1f} points "
        f"({interval} {phrases.interval(100 * pair.low, 100 * pair.high)}, "
        f"Holm-adjusted {p}, {phrases.count(pair.repeats, 'repeat')})."
    )


def _is_tie(test: Difference) -> bool:
    return test.p is not None and not test.significant


def _is_perfect(against_chance: Difference) -> bool:
    return against_chance.p is None and against_chance.mean == 0.5


def _have(arms: Sequence[str]) -> str:
    return f"{_some(arms)} {'has' if len(arms) == 1 else 'have'}"


def _are(arms: Sequence[str]) -> str:
    return f"{_some(arms)} {'is' if len(arms) == 1 else 'are'}"


def _some(arms: Sequence[str]) -> str:
    if len(arms) > MOST_NAMED + 1:
        arms = [*arms[:MOST_NAMED], f"{len(arms) - MOST_NAMED} others"]
    return phrases.listed(arms)
