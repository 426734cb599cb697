"""The answer that a report gives, and the checks that go with it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adpatch.analysis.statistics import CHANCE, AucVerdict, Difference, auc_verdict
from adpatch.analysis.statistics.design import random_design
from adpatch.registry import Registry
from adpatch.report.content.comparison import accuracy_pairs_table, verdict_frames, verdict_tables
from adpatch.report.content.demographics import cohort_table
from adpatch.report.content.methods_section import methods_paragraphs
from adpatch.report.content.overview import Overview, flags_table, training_table
from adpatch.report.content.tables import subgroup_tables
from adpatch.report.content.verdicts import verdict, winner
from adpatch.report.figures.charts import calibration, opening_figures
from adpatch.report.write import write_report
from adpatch.suite.settings import MethodChoice
from adpatch.suite.table_settings import CohortTable
from adpatch.volumes.checks import confounds
from made_up_results import SITES, made_up_dataset, made_up_results, small_suite

WITH_OPTIONAL_COVARIATES = """
import adpatch
from adpatch_plugins.networks.age_sex import AgeSex

class Willing(AgeSex):
    covariates = ("age",)

    @property
    def optional_covariates(self):
        return "sex", "APOE4"

@adpatch.hookimpl
def adpatch_networks():
    return {"willing": Willing}
"""
THREE = "arms: {a: {sampler: whole}, b: {sampler: whole}, c: {sampler: whole}}"


def pair(first, second, mean, p):
    power = {"detectable": 0.04, "least_detectable": 0.036}
    return Difference(first, second, 20, mean, mean - 0.03, mean + 0.03, mean / 0.015, 19, p, p, **power)


def said(pairs, reference=None, chance_p=0.001):
    arms = sorted({arm for one in pairs for arm in (one.first, one.second)})
    tests = AucVerdict(random_design(100, 150), pairs, [pair(arm, CHANCE, 0.2, chance_p) for arm in arms])
    return verdict("", dict.fromkeys(arms, 80), tests, reference)


def groups(results):
    overview = Overview(results)
    return {table.name: table for table in subgroup_tables(overview.findings, overview.censor)}


def test_a_higher_mean_is_no_win_and_the_study_says_what_it_could_have_found():
    pairs = [pair("a", "b", -0.02, 0.2)]
    assert winner(pairs) is None
    assert said(pairs).headline == "The 2 arms are not distinguishable in AUC."
    assert "b leads a by 2.0 points (95% interval −1.0 to +5.0, Holm-adjusted p = 0.200" in said(pairs).detail
    assert "difference of 4.0 points. Even with many repeats," in said(pairs).detail
    assert "a difference of 2 points would take about 810 people" in said(pairs).detail
    assert said(pairs, chance_p=0.3).headline.endswith("and no arm is shown to be better than chance.")


def test_the_power_is_that_of_the_pair_that_the_verdict_quotes():
    pairs = [pair("a", "b", 0.01, 0.9), replace(pair("a", "c", -0.08, 0.4), detectable=0.2), pair("b", "c", 0, 1)]
    assert "c leads a by 8.0 points" in said(pairs).detail
    assert "Between a and c, this study had an 80% chance to find a difference of 20.0 points" in said(pairs).detail


def test_a_second_cohort_with_other_classes_is_said_to_be_another_task(tmp_path):
    suite = small_suite(tmp_path)
    second = made_up_dataset(suite.box, fingerprint="two")
    assert Overview(made_up_results(suite, second=second)).notices() == []
    second.cohort.subjects["diagnosis"] = second.cohort.subjects.diagnosis.map({"AD": "pMCI", "CN": "sMCI"})
    overview = Overview(made_up_results(suite, second=second))
    assert "learned AD against CN, and are scored there on pMCI against sMCI" in overview.notices()[0]
    assert overview.verdicts()[1].about.endswith("(another task: pMCI against sMCI)")


def test_a_winner_must_beat_every_arm_even_one_that_did_not_finish():
    beats_one = [pair("a", "b", -0.1, 0.01), Difference("a", "c", 0, None), Difference("b", "c", 0, None)]
    assert winner(beats_one) is None
    assert said(beats_one).headline == "b has a higher AUC than a, but no arm is shown to be better than all others."
    assert "2 of 3 pairs could not be tested" in said(beats_one).detail
    assert winner([beats_one[0], pair("a", "c", 0, 1), pair("b", "c", 0.1, 0.01)]) == "b"


def test_with_a_reference_the_verdict_says_who_is_above_and_below_it():
    pairs = [pair("a", "r", 0.1, 0.01), pair("b", "r", -0.1, 0.01), pair("c", "r", 0.01, 0.5)]
    assert said(pairs, "r").headline == "a has a higher AUC and b has a lower AUC than the reference, r."
    assert "c is not distinguishable from r." in said(pairs, "r").detail
    assert winner(pairs) is None  # a was not tested against c
    assert said(pairs[2:], "r").headline == "No arm is distinguishable in AUC from the reference, r."


def test_the_verdicts_table_holds_the_test_on_the_whole_test_set_in_percent(tmp_path):
    suite = small_suite(tmp_path, THREE + "\ntables: {t: {arms: [b, c], reference: a}}")
    results = made_up_results(suite, skill={"b": 0})
    frames = verdict_frames(results)
    table = frames["t-verdict"]
    assert list(table) == ["first", "second", "difference", "low", "high", "df", "detectable", "p", "p_holm"]
    assert list(zip(table["first"], table.second, strict=True)) == [("b", "a"), ("c", "a")]

    assert "each arm was compared with a only" in " ".join(methods_paragraphs(Overview(results)))

    aucs = results.predictions.groupby(["arm", "repeat"]).apply(
        lambda rows: roc_auc_score(rows.label, rows.probability)
    )
    assert table.difference[0] == pytest.approx(100 * (aucs["b"] - aucs["a"]).mean())
    labels = results.dataset.cohort.subjects.set_index("subject").label
    tests = auc_verdict(results.predictions, results.splits, labels, suite.split, ["b", "c"], "a")
    first, chance = tests.pairs[0], frames["t-chance"].set_index("arm").loc["b"]
    assert list(table.iloc[0, 3:]) == pytest.approx(
        [100 * first.low, 100 * first.high, first.df, 100 * first.detectable, first.p, first.p_holm]
    )
    assert (chance.auc, chance.low) == pytest.approx((100 * aucs["b"].mean(), 50 + 100 * tests.chance[0].low))


def test_no_interval_leaves_the_possible_range(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=3"))
    rows = results.predictions
    rows["probability"] = np.where((rows.arm == "a") == (rows["repeat"] == 0), 1 - rows.label, rows.label)
    comparison = Overview(results).comparisons["comparison"]
    auc, chance = (table.frame for table in verdict_tables(comparison))
    accuracy = accuracy_pairs_table(comparison).frame
    assert [(frame.low[0], frame.high[0]) for frame in (auc, accuracy, chance)] == [(-100, 100), (-100, 100), (0, 100)]


def test_an_arm_that_calls_one_class_is_marked_in_its_own_row(tmp_path):
    results = made_up_results(small_suite(tmp_path))
    assert flags_table(Overview(results)).rows == []
    assert "One class" not in Overview(results).table("comparison").header
    results.predictions.loc[(results.predictions.arm == "b") & (results.predictions["repeat"] < 3), "probability"] = 0.4
    overview = Overview(results)
    flags = flags_table(overview)
    assert flags.header == ["Arm", "One class (repeats)", "Same probability (repeats)"]
    assert [row.cells for row in flags.rows] == [["b", "3 of 4", "3 of 4"]]
    assert [row.cells[-1] for row in overview.table("comparison").rows] == ["", "3 of 4"]
    assert b"one class in 3 of 4" in next(opening_figures(overview.findings, overview.comparisons.values())).svg


def test_fits_that_were_cut_short_or_never_left_chance_are_counted(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "max_epochs=4", "arms.b.training.class_weights=false"))
    fits, histories = results.fits, results.histories
    fits.loc[(fits.arm == "a") & (fits.patch == 2), "best_epoch"] = 4
    fits.loc[(fits.arm == "a") & (fits.patch == 3), ["epochs", "best_epoch"]] = 3  # it stopped by itself
    histories.loc[(histories.patch == 0) & (histories["repeat"] == 1), "validation_loss"] = 0.69
    # Without class weights, guessing the shares of the classes already gives 0.683.
    histories.loc[(histories.patch == 0) & (histories["repeat"] == 2), "validation_loss"] = 0.675
    overview = Overview(results)
    counts = training_table(overview.findings).frame.set_index(["arm", "stage"])
    assert (list(counts.loc["a", "network"]), list(counts.loc["b", "network"])) == ([32, 4, 1], [4, 0, 2])
    flags = flags_table(overview)
    assert flags.header == ["Arm", "Never left chance (fits)", "Still improving (fits)"]
    assert [row.cells for row in flags.rows] == [["a", "1 of 36", "4 of 36"], ["b", "2 of 8", ""]]


def test_a_groups_auc_compares_its_people_within_a_repeat(tmp_path):
    suite = small_suite(tmp_path)
    results = made_up_results(suite, made_up_dataset(suite.box, 100, 140))
    results.predictions["probability"] = results.predictions.probability.round(1)  # ties
    people = results.dataset.cohort.subjects[["subject", "age"]]
    rows = results.predictions.merge(people).query("arm == 'b' and 70 <= age < 80")
    repeats = [part for _, part in rows.groupby("repeat")]
    pairs = [part.label.sum() * (1 - part.label).sum() for part in repeats]
    auc = np.average([roc_auc_score(part.label, part.probability) for part in repeats], weights=pairs)
    found = groups(results)["by-age"].frame.set_index(["arm", "age"]).loc["b", "70 to 79"]
    patients = rows[rows.label == 1]
    assert (found.auc, found.sen) == pytest.approx((100 * auc, 100 * (patients.probability >= 0.5).mean()))
    assert found.positive == patients.subject.nunique()


def test_head_size_and_added_covariates_are_treated_as_age_and_sex_are(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=20"))
    cohort = replace(results.dataset.cohort, added_covariates=("apoe4", "scanner"))
    results = replace(results, dataset=replace(results.dataset, cohort=cohort))
    people = cohort.subjects
    people["tiv"], people["apoe4"] = 1400 + 30 * people.label + people.index, people.index % 2
    people["scanner"] = np.where(people.index == 0, "rare", people.diagnosis.map({"AD": "GE", "CN": "Philips"}))
    table = cohort_table(cohort, "people", CohortTable(kind="cohort")).frame.set_index("characteristic")
    assert table.positive["Head size (TIV)"].startswith(f"{people.tiv[people.label == 1].mean():.2f} ±")
    assert list(table.loc["scanner"]) == ["GE: 29", "Philips: 40"]
    assert list(groups(results)["by-tiv"].frame.tiv[:3]) == ["lowest third", "middle third", "highest third"]
    assert list(groups(results)["by-apoe4"].frame.apoe4[:2]) == ["0", "1"]
    head, scanner = confounds(people.drop(columns=["age", "sex", "site"]), cohort.added_covariates)
    assert head.startswith("Head size follows the diagnosis (it is 1.")
    assert scanner.startswith("scanner follows the diagnosis")


def test_the_report_says_which_covariates_each_arm_used(tmp_path):
    results = made_up_results(small_suite(tmp_path, THREE + "\nbest_of: {best: [a, b]}", "arms.a.network=age-sex"))
    results.environment["methods"] = [Registry().describe("network", name) for name in ("age-sex", "vgg")]
    adjusted = MethodChoice(name="ttest", adjust_for=["tiv"])
    results.suite.arms["b"] = results.suite.arms["b"].model_copy(update={"sampler": adjusted})
    results.dataset.cohort.subjects["tiv"] = 1400
    overview = Overview(results)
    assert "declared were age and sex for a; tiv for b; none for c." in methods_paragraphs(overview)[1]
    uses = [row.cells[1].partition("; uses ")[2] for row in overview.table("comparison").rows]
    assert uses == ["age and sex", "tiv", "", "age, sex and tiv"]


def test_no_arm_is_said_to_use_a_covariate_that_the_cohort_lacks_or_to_use_none_if_that_is_unknown(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "arms.a.network=age-sex", "arms.b.network=linear"))
    assert results.suite.arms["b"].network.options["adjust_for"] == ["age", "tiv"]
    assert "were not recorded for a; age for b." in methods_paragraphs(Overview(results))[1]  # as 0.2.0 recorded them


def test_an_optional_covariate_counts_as_used_where_the_cohort_has_it(toy):
    (toy.folder / "willing.py").write_text(WITH_OPTIONAL_COVARIATES)
    toy.change(
        plugins=["willing.py"], repeats=1, arms={"a": {"sampler": "whole", "network": "willing", "fusion": "none"}}
    )
    assert Overview(toy.train()).findings.covariates("a") == ["age", "sex"]


def test_an_added_covariate_is_shown_truly_and_names_nobody(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=20"))
    cohort = replace(results.dataset.cohort, added_covariates=("ratio", "cohort"))
    people = cohort.subjects
    people["ratio"] = 0.004 + 1e-5 * people.index
    people["cohort"] = np.resize(["3/4", *people.subject[:2]], len(people))
    split = results.suite.split.model_copy(update={"by": "cohort"})
    suite = results.suite.model_copy(update={"split": split})
    results = replace(results, suite=suite, dataset=replace(results.dataset, cohort=cohort))
    table = cohort_table(cohort, "people", CohortTable(kind="cohort")).frame.set_index("characteristic")
    assert table.positive["ratio"].startswith("0.004")
    assert "3/4" in table.positive["cohort"]
    assert "_S_" not in table.to_csv()
    table = groups(results)["by-cohort"]
    assert (table.title, set(table.frame.cohort)) == ("By cohort", {"3/4", "(withheld) 2", "(withheld) 3"})


def test_the_people_needed_for_a_pretrained_arm_include_its_other_cohort():
    design = replace(random_design(100, 150), pretrained={"b": (20, 20)})
    pairs = [pair("a", "b", 0.01, 0.4)]
    assert "pre-training cohort that grows" in AucVerdict(design, pairs, []).power
    assert "pre-training" not in AucVerdict(random_design(100, 150), pairs, []).power


def test_what_the_author_states_is_repeated_and_is_no_departure(tmp_path):
    overview = Overview(made_up_results(small_suite(tmp_path, "", "arms.b.chosen_beforehand=true")))
    assert overview.cautions()[0].startswith("The suite's author states that the patches of b were chosen before")
    assert not any("beforehand" in item for item in overview.departures.items)


def test_a_planted_report_gives_the_oracles_auc(tmp_path):
    results = made_up_results(small_suite(tmp_path))
    assert Overview(results).oracle() == []
    results = replace(results, dataset=replace(results.dataset, oracle_auc=0.921))
    assert "has an AUC of 92.1% on this cohort." in Overview(results).oracle()[0]


def test_both_aucs_of_an_arm_stand_side_by_side_with_the_reason(tmp_path):
    overview = Overview(made_up_results(small_suite(tmp_path)))
    table, (chance,) = overview.table("comparison"), verdict_tables(overview.comparisons["comparison"])[1:]
    assert table.header[-2:] == ["AUC, matched", "AUC, whole"]
    assert table.rows[0].cells[-1].startswith(chance.rows[0].cells[2])
    assert "The verdict uses every test subject" in table.note
    assert overview.comparisons["comparison"].further_scores().header[-1] == "AUC, whole"
    overview.findings.results.predictions["matched"] = True
    overview = Overview(overview.findings.results)
    further = overview.comparisons["comparison"].further_scores()
    assert (overview.table("comparison").header[-1], further.header[-1]) == ("AUC", "NPV")
    assert "matching" not in further.note
    assert "auc_whole_mean" in further.frame


def test_a_small_group_is_withheld_however_often_it_was_tested(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=20"))
    subjects = results.dataset.cohort.subjects
    rank = subjects.groupby("label").cumcount()
    subjects["site"] = np.select([rank < 2, rank < np.where(subjects.label, 6, 15)], ["tiny", "few patients"], "large")
    table = groups(results)["by-site"]
    frame = table.frame.query("arm == 'a'").set_index("site")
    assert list(frame.index) == ["few patients", "large"]
    assert list(frame.columns[frame.loc["few patients"].notna()]) == ["arm", "negative", "spe"]
    assert frame.loc["large"].notna().all()
    assert "too small to show at all: 1" in table.note


def test_each_held_out_site_has_its_scores_and_accuracy_is_not_tested(tmp_path):
    suite = small_suite(tmp_path, THREE + "\ntables: {t: {arms: [a, b], against: {b: c}}}")
    suite = suite.model_copy(update={"split": suite.split.model_copy(update={"by": "site"})})
    results = made_up_results(suite)
    write_report(results, tmp_path / "out")
    sites = pd.read_csv(tmp_path / "out/by-site.csv").query("arm == 'a'")
    assert list(sites.site) == SITES
    assert list(sites.auc) == pytest.approx(list(100 * pd.read_csv(tmp_path / "out/scores.csv").auc_whole[:4]))
    for name in ("t-pairs", "t-loss"):
        assert pd.read_csv(tmp_path / f"out/{name}.csv").p.isna().all()
    assert not (tmp_path / "out/t-anova.csv").exists()
    text = (tmp_path / "out/report.md").read_text()
    assert all(words in text for words in ("On each held-out site", "tested on one site", "17 to 18 for testing"))
    assert "split at random" not in text


def test_the_methods_describe_splits_from_a_file(tmp_path):
    results = made_up_results(small_suite(tmp_path))
    split = results.suite.split.model_copy(update={"file": tmp_path / "folds.csv"})
    overview = Overview(replace(results, suite=results.suite.model_copy(update={"split": split})))
    text = " ".join(methods_paragraphs(overview))
    assert "were read from a file" in text
    assert "Accuracy was not tested" in text
    assert "the splits come from a file" in overview.departures.items


def test_calibration_leaves_out_a_range_that_holds_few_people():
    rows = pd.DataFrame({"subject": range(12), "probability": [0.1] * 5 + [0.5] * 2 + [0.9] * 4 + [1.0]})
    rows["label"] = [1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0]
    assert calibration(pd.concat([rows] * 3)).to_numpy().ravel() == pytest.approx([0.1, 0.2, 0.92, 0.6])


def test_arms_that_rank_everybody_rightly_are_named_and_their_pair_is_not_called_tested():
    pairs = [Difference("a", "b", 3, 0), pair("a", "c", 0.2, 0.3), pair("b", "c", 0.2, 0.3)]
    chance = [Difference("a", CHANCE, 3, 0.5), Difference("b", CHANCE, 3, 0.5), pair("c", CHANCE, 0.3, 0.2)]
    words = verdict("", {"a": 100, "b": 100, "c": 80}, AucVerdict(random_design(100, 150), pairs, chance))
    assert words.headline == "No pair of arms that could be tested is distinguishable in AUC."
    assert "a and b have an AUC of 100% in every repeat" in words.detail


def test_a_study_that_could_find_a_small_gap_asks_for_no_people():
    detail = said([replace(pair("a", "b", 0.001, 0.4), detectable=0.001, least_detectable=0.001)]).detail
    assert "a difference of 0.1 points" in detail
    assert "people" not in detail


def test_the_verdict_counts_the_pretraining_cohort_for_the_arms_that_may_use_it(tmp_path):
    suite = small_suite(tmp_path, THREE, "repeats=3", "arms.b.pretraining={}", "best_of={best: [a, b]}")
    results = replace(made_up_results(suite), pretrain_dataset=made_up_dataset(suite.box, 6, 7, fingerprint="first"))
    (comparison,) = Overview(results).comparisons.values()
    assert comparison.auc_tests.design.pretrained == {"b": (6, 7), "best": (6, 7)}
