"""A comparison as Markdown, for a pull request."""

from collections.abc import Iterable, Mapping

from tabulate import tabulate

from adpatch.commands.gate.checks import Check, Comparison, Verdict
from adpatch.commands.gate.rules import Metric, Rule
from adpatch.errors import ExitCode
from adpatch.report.render.markup import markdown_text

HEADLINES = {
    ExitCode.OK: "no regression",
    ExitCode.FAILED: "regression",
    ExitCode.INCOMPLETE: "the run is incomplete",
    ExitCode.NOT_COMPARABLE: "not comparable",
}
FORMATS = {Metric.ACCURACY: "{:.1f}%", Metric.SPEED: "{:#.3g}", Metric.MEMORY: "{:,.0f} MB"}
NO_BASELINE = """There is no baseline yet. Make one from the code that you trust, on a fresh store, and commit it:

```
adpatch-bench SUITE --work "$(mktemp -d)" --out BASELINE_DIR
```"""


def to_markdown(comparison: Comparison, rules: Mapping[Metric, Rule]) -> str:
    parts = [f"## {markdown_text(comparison.name)}: {HEADLINES[comparison.exit_code]}"]
    if not comparison.has_baseline:
        parts.append(NO_BASELINE)
    if comparison.refusals:
        parts.append(_bullets(comparison.refusals))
    if comparison.gaps:
        parts += ["Missing:", _bullets(comparison.gaps)]
    if measured := [check for check in comparison.checks if not check.reason]:
        measured.sort(key=lambda check: check.verdict is not Verdict.REGRESSED)
        header = ["Arm", "Metric", "Repeats", "Baseline", "Current", "Change", "95% interval", "Verdict"]
        rows = [_row(check, rules[check.metric]) for check in measured]
        parts.append(tabulate(rows, header, "github", disable_numparse=True))
    if unmeasured := [check for check in comparison.checks if check.reason]:
        parts += ["Not compared:", _bullets(dict.fromkeys(map(_excuse, unmeasured)))]
    if comparison.new_arms:
        parts.append(markdown_text(f"Not gated until the baseline is renewed: {', '.join(comparison.new_arms)}."))
    if measured:
        parts.append(_legend(rules))
    return "\n\n".join(parts)


def _row(check: Check, rule: Rule) -> list[str]:
    return [
        markdown_text(check.arm),
        check.metric,
        str(check.repeats),
        FORMATS[check.metric].format(check.baseline),
        FORMATS[check.metric].format(check.current),
        f"{check.change:+z.1f}{_unit(rule)}",
        "{:+z.1f} to {:+z.1f}".format(*check.interval) if check.interval else "undefined",
        f"**{check.verdict}**" if check.verdict is Verdict.REGRESSED else check.verdict,
    ]


def _excuse(check: Check) -> str:
    way_out = (
        "Waived." if check.verdict is Verdict.WAIVED else f"To go without it, pass the option --waive {check.metric}"
    )
    return f"{check.metric.capitalize()}: {check.reason}. {way_out}"


def _legend(rules: Mapping[Metric, Rule]) -> str:
    limits = [
        f"{metric} {rule.tolerance:g}{_unit(rule)} ({max(rule.tolerance, rule.hard_limit):g}{_unit(rule)})"
        for metric, rule in rules.items()
    ]
    return (
        "A regression is worse than its tolerance, and its interval excludes zero. Past the hard limit, or with no "
        f"interval, tolerance alone decides. Tolerances (hard limits): {', '.join(limits)}. "
        "Speed is training samples per second, over the GFLOP/s of a calibration timed in the same run."
    )


def _unit(rule: Rule) -> str:
    return "%" if rule.relative else " points"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)
