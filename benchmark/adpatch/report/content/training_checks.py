"""Finds the fits that stopped too soon, or that learned nothing."""

import numpy as np
import pandas as pd
from scipy.special import entr

from adpatch.analysis.metrics import RUN
from adpatch.report.content import phrases
from adpatch.report.content.document import Row, Table
from adpatch.report.content.findings import STAGES, Findings

LATE = 0.9  # a best epoch after this share of the cap shows that the fit was still improving
NEAR_CHANCE = 0.98  # a validation loss above this share of a guess's has not left chance
FIT = [*RUN, "stage", "patch"]
COLUMNS = ["arm", "stage", "fits", "still_improving", "collapsed"]


def training_cautions(findings: Findings) -> list[str]:
    counts, cautions = _count_flags(findings), []
    sentences = {
        "collapsed": "Never left chance on the validation set: {}. Either they saw no signal, or training failed.",
        "still_improving": "Still improving at the epoch cap: {}. More epochs may change these arms' scores.",
    }
    for flag, sentence in sentences.items():
        flagged = [
            f"{row[flag]:,} of {phrases.count(row['fits'], row['stage'])} of {row['arm']}"
            for row in counts.to_dict("records")
            if row[flag]
        ]
        if flagged:
            cautions.append(sentence.format(phrases.listed(flagged)))
    return cautions


def training_table(findings: Findings) -> Table:
    frame = _count_flags(findings)
    rows = [Row([arm, stage, *(f"{n:,}" for n in counts)]) for arm, stage, *counts in frame.itertuples(index=False)]
    header = ["Arm", "Stage", "Fits", "Still improving", "Never left chance"]
    note = (
        "Over all repeats, for the fits that train by epochs. A fit was still improving if it reached the epoch cap "
        f"with its best validation loss in the last {100 * (1 - LATE):.0f}% of the epochs. It never left chance "
        f"(it collapsed) if that loss was not {100 * (1 - NEAR_CHANCE):.0f}% below the cross-entropy of a guess."
    )
    return Table("training", "Fits to look at", header, rows, frame, note, 2, folded=True)


def _count_flags(findings: Findings) -> pd.DataFrame:
    """A row per arm and stage, with the `COLUMNS`."""
    results, suite = findings.results, findings.suite
    best_losses = results.histories.groupby(FIT, as_index=False).validation_loss.min()
    if best_losses.empty:
        return pd.DataFrame(columns=COLUMNS)
    limits = []
    for run in results.counts[results.counts.arm.isin(suite.arms)].itertuples():
        arm, share = suite.arms[run.arm], run.train_positive / (run.train_positive + run.train_negative)
        for setting, stage in STAGES.items():
            training = getattr(arm, setting)
            if stage == "network" and run.repeat in arm.per_repeat:
                training = suite.capped(training, arm.per_repeat[run.repeat].training)
            guess = np.log(2) if training.class_weights else entr([share, 1 - share]).sum()
            limits.append(
                {"arm": run.arm, "repeat": run.repeat, "stage": stage, "cap": training.epochs, "guess": guess}
            )
    fits = findings.ordered(results.fits.merge(best_losses, on=FIT).merge(pd.DataFrame(limits), on=[*RUN, "stage"]))
    flags = fits.assign(
        fits=1,
        still_improving=(fits.epochs >= fits.cap) & (fits.best_epoch > LATE * fits.cap),
        collapsed=fits.validation_loss > NEAR_CHANCE * fits.guess,
    )
    return flags[COLUMNS].groupby(["arm", "stage"], sort=False, as_index=False).sum()
