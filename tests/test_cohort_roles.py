"""Which column plays which role in a table of the user's own, and which values can be believed."""

import pytest

from adpatch.cohort.assemble import load_cohort, load_unlabelled
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings
from cohort_files import chosen, load, make


def table(root, header, *rows, ids=None):
    """A table, and a map for each ID. The IDs are in the first column unless they are given."""
    maps = [f"mwp1{subject}.nii" for subject in ids or (row.split(",")[0] for row in rows)]
    make(root, *maps, **{"t.csv": "\n".join([header, *rows])})
    return root


def labels(cohort):
    return dict(cohort.subjects[["subject", "label"]].values)


@pytest.mark.parametrize(("patient", "control"), [("p1", "p2"), ("OAS1_9001", "OAS1_9002")])
def test_a_stated_diagnosis_outranks_the_cdr(tmp_path, patient, control):
    mild = control[:-1] + "3"
    table(tmp_path, "ID,Diagnosis,CDR,Age", f"{patient},AD,1,70", f"{control},CN,0,45", f"{mild},MCI,0.5,70")
    cohort = load(tmp_path)
    assert labels(cohort) == {patient: 1, control: 0}
    assert "CDR" not in " ".join(cohort.notes)


def test_a_cdr_is_no_diagnosis_outside_oasis(tmp_path):
    with pytest.raises(InputError, match=r"cohort\.columns\.diagnosis"):
        load(table(tmp_path, "ID,CDR,Age", "p1,1,70", "p2,0,70"))


def test_a_missing_code_is_no_cdr(tmp_path):
    table(tmp_path, "ID,CDR,Age", "OAS1_9001,1,70", "OAS1_9002,0,70", "OAS1_9003,99,70", "OAS1_9004,0,999")
    assert labels(load(tmp_path)) == {"OAS1_9001": 1, "OAS1_9002": 0}


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("PTID,diagnosis", "p1", "p2"),
        ("PTID,diagnosis", "999_S_0001", "999_S_0002"),
        ("PTID,diagnosis,VISCODE", "999_S_0001", "999_S_0002"),
        ("PTID,diagnosis,VISCODE,PHASE", "p1", "p2"),
    ],
)
def test_a_users_own_codes_are_not_read_as_adnis(tmp_path, header, first, second):
    table(tmp_path, header, f"{first},1", f"{second},3")
    with pytest.raises(InputError, match=r"cohort\.positive"):
        load(tmp_path)
    assert labels(load(tmp_path, positive=1, negative=3)) == {first: 1, second: 0}


def test_a_column_that_numbers_the_rows_is_not_the_id(tmp_path):
    table(tmp_path, "id,subject,diagnosis,CDR", "1,a,AD,0", "2,b,CN,1", ids="ab")
    assert labels(load(tmp_path)) == {"a": 1, "b": 0}
    table(tmp_path, "id,code,diagnosis,path", "1,a,AD,mwp1a.nii", "2,b,CN,mwp1b.nii", ids="ab")
    with pytest.raises(InputError, match=r"only numbers.*cohort\.columns\.subject"):
        load(tmp_path)
    assert labels(load(tmp_path, columns={"subject": "id"})) == {"1": 1, "2": 0}


@pytest.mark.parametrize(
    ("role", "column", "rival", "agreeing"),
    [
        ("subject", "participant_id", ("b", "a"), ("sub-a", "sub-B")),
        ("diagnosis", "dx", ("CN", "CN"), ("ad", "cn")),
        ("visit", "session", ("m6", "bl"), ("ses-M000", "m0")),
    ],
)
def test_two_columns_for_one_role_must_agree_or_be_named(tmp_path, role, column, rival, agreeing):
    header = f"subject,diagnosis,visit,{column}"
    table(tmp_path, header, f"a,AD,bl,{agreeing[0]}", f"b,CN,bl,{agreeing[1]}")
    cohort = load(tmp_path)
    assert (cohort.subjects.label[cohort.find("a")], cohort.subjects.label[cohort.find("b")]) == (1, 0)
    table(tmp_path, header, f"a,AD,bl,{rival[0]}", f"b,CN,bl,{rival[1]}")
    with pytest.raises(InputError, match=rf"'{column}'.*cohort\.columns\.{role}"):
        load(tmp_path)
    assert labels(load(tmp_path, columns={role: role})) == {"a": 1, "b": 0}


def test_a_column_named_for_one_table_does_not_hide_anothers(tmp_path):
    tables = {"north.csv": "Code,Arm,Years\na,AD,71\n", "south.csv": "subject,diagnosis,age\nb,CN,68\n"}
    make(tmp_path, "a.nii", "b.nii", **tables)
    cohort = load(tmp_path, table=list(tables), columns={"subject": "Code", "diagnosis": "Arm", "age": "Years"})
    assert cohort.subjects[["subject", "label", "age"]].values.tolist() == [["a", 1, 71], ["b", 0, 68]]


def test_impossible_values_are_missing_and_counted(tmp_path):
    rows = ["a,AD,88,88,99", "b,CN,999,30,0", "c,AD,-1,96,-4", "d,CN,99,0,20"]
    cohort = load(table(tmp_path, "subject,diagnosis,age,mmse,education", *rows))
    assert cohort.covariates.fillna(-1).to_dict("list") == {
        "age": [88, -1, -1, 99],
        "education": [-1, 0, -1, 20],
        "mmse": [-1, 30, -1, 0],
    }
    assert sum("impossible value for 2 of 4 people" in note for note in cohort.notes) == 3


def test_an_impossible_value_passes_no_filter(tmp_path):
    table(tmp_path, "subject,diagnosis,mmse", "a,AD,24", "b,CN,29", "c,CN,88")
    assert list(chosen(load(tmp_path, where={"MMSE": {"min": 20}}))) == ["a", "b"]


def test_a_cohort_knows_who_is_in_it_and_who_was_left_out(tmp_path):
    cohort = load(table(tmp_path, "subject,diagnosis", "0012,AD", "999_S_0001,CN", "c,MCI", "sub-C_ses-2,MCI"))
    assert [cohort.find(name) for name in ("sub-0012", "sub-ADNI999S0001", "12", "c")] == [0, 1, None, None]
    assert [cohort.left_out(name) for name in ("sub-c", "0012", "nobody")] == [True, False, False]
    assert cohort.people_left_out == 1


def test_a_site_has_one_spelling(tmp_path):
    table(tmp_path, "subject,diagnosis,site", "a,AD,Z\u00fcrich", "b,CN,zu\u0308rich", "c,CN,07", "d,CN,7")
    assert load(tmp_path).subjects.site.tolist() == ["Z\u00fcrich", "Z\u00fcrich", "07", "07"]


def test_a_field_strength_is_read_however_it_is_written(tmp_path):
    written = ["1.494", "2.89E+00", "15000", "3 Tesla MRI", "-4", "99"]
    rows = [f"p{n},{'CN' if n else 'AD'},{tesla}" for n, tesla in enumerate(written)]
    cohort = load(table(tmp_path, "subject,diagnosis,field_strength", *rows))
    assert cohort.subjects.field_strength.fillna(0).tolist() == [1.5, 3, 1.5, 3, 0, 0]


def test_a_site_has_one_spelling_over_all_tables(tmp_path):
    sessions = {
        f"sub-{name}/sub-{name}_sessions.tsv": f"session_id\tsite\nses-M000\t{site}\n"
        for name, site in (("a", "Leeds"), ("b", "leeds"))
    }
    people = {"participants.tsv": "participant_id\tdiagnosis\nsub-a\tAD\nsub-b\tCN\n"}
    make(tmp_path, "mwp1sub-a_ses-M000.nii", "mwp1sub-b_ses-M000.nii", **people, **sessions)
    assert load(tmp_path).subjects["site"].tolist() == ["Leeds", "Leeds"]


def test_a_field_strength_may_have_a_decimal_comma_and_a_unit(tmp_path):
    table(tmp_path, "subject,diagnosis,field_strength", 'a,AD,"1,5 T"', 'b,CN,"3,0T"')
    assert load(tmp_path).subjects["field_strength"].tolist() == [1.5, 3]


@pytest.mark.parametrize("columns", [{}, {"diagnosis": "diagnosis"}])
def test_a_users_labels_outrank_those_in_a_bids_data_set(tmp_path, columns):
    tables = {f"sub-{n}/sub-{n}_sessions.tsv": "session_id\tdiagnosis\tage\nses-M000\tAD\t70" for n in "abc"}
    tables |= {"participants.tsv": "participant_id\tsex\nsub-a\tF\nsub-b\tM\nsub-c\tM"}
    tables |= {"mine.csv": "participant_id,diagnosis\nsub-a,AD\nsub-b,CN"}
    make(tmp_path, *(f"mwp1sub-{n}_ses-M000.nii" for n in "abc"), **tables)
    cohort = load(tmp_path, table=["mine.csv", "participants.tsv"], columns=columns)
    assert cohort.subjects[["label", "age", "sex"]].to_numpy().tolist() == [[1, 70, "F"], [0, 70, "M"]]


def test_further_covariates_come_from_the_scans_visit_or_the_baseline_and_never_from_later(tmp_path):
    merge = """PTID,VISCODE,DX_bl,DX,AGE,CDRSB
999_S_9001,bl,AD,Dementia,70,4.5
999_S_9001,m12,AD,Dementia,70,7
999_S_9002,bl,CN,CN,71,-4
999_S_9002,m12,CN,CN,71,0.5"""
    apoe = "PTID,VISCODE,GENOTYPE\n999_S_9001,sc,3/4\n999_S_9002,sc,3/3"
    maps = (f"mwp1999_S_900{n}_ses-M0{month}.nii" for n in (1, 2) for month in ("00", "12"))
    make(tmp_path, *maps, **{"merge.csv": merge, "apoe.csv": apoe})
    wanted = {"covariates": ["Age", "CDRSB", "Genotype"]}
    with pytest.raises(InputError, match=r"no column 'Genotype'.*list all the tables in `cohort.table`"):
        load(tmp_path, **wanted)
    wanted["table"] = ["merge.csv", "apoe.csv"]
    cohort = load(tmp_path, **wanted)
    assert list(cohort.covariates) == ["age", "site", "CDRSB", "Genotype"]
    assert cohort.covariates["CDRSB"].fillna(-1).tolist() == [4.5, -1]
    later = load(tmp_path, **wanted, visit="m12").covariates
    assert later[["CDRSB", "Genotype"]].to_numpy().tolist() == [[7, "3/4"], [0.5, "3/3"]]
    make(tmp_path, **{"apoe.csv": "PTID,GENOTYPE\n999_S_9001,3/4\n999_S_9002,3/3\n999_S_9002,4/4"})
    assert load(tmp_path, **wanted).covariates["Genotype"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("column", "spelling", "kept"), [("RID", "900{}", 2), ("PTID", "999_S_900{}", 2), ("subject", "p{}", 3)]
)
def test_minus_four_is_missing_for_the_people_of_aibl_and_adni_and_for_nobody_else(tmp_path, column, spelling, kept):
    a, b, c = ids = [spelling.format(number) for number in (1, 2, 3)]
    tables = {
        "labels.csv": f"{column},diagnosis\n{a},AD\n{b},CN\n{c},CN",
        "scores.csv": f"{column},score\n{a},1\n{b},0\n{c},-4.0",
    }
    make(tmp_path, *(f"mwp1sub-{each}.nii" for each in ids), **tables)
    settings = {"table": list(tables), "columns": {"subject": column}}
    assert load(tmp_path, **settings, covariates="score").covariates["score"].dropna().tolist() == [1, 0, -4][:kept]
    assert list(chosen(load(tmp_path, **settings, where={"score": {"max": 1}}))) == ids[:kept]


@pytest.mark.parametrize(
    ("name", "message"), [("abeta", "t.csv:4: abeta: '>1700' is not a number"), ("DX", "which no method may see")]
)
def test_a_covariate_that_would_mislead_is_refused(tmp_path, name, message):
    table = "subject,DX,abeta\npa,AD,600\npb,CN,1200\npc,CN,>1700"
    make(tmp_path, "pa.nii", "pb.nii", "pc.nii", **{"t.csv": table})
    with pytest.raises(InputError, match=message):
        load(tmp_path, covariates=[name])


def test_a_covariate_that_was_text_in_training_is_text_in_any_later_table(tmp_path):
    table = "subject,diagnosis,Scanner\npa,AD,007\npb,CN,1.50\npc,CN,GE"
    make(tmp_path, "pa.nii", "pb.nii", "pc.nii", **{"t.csv": table})
    settings = CohortSettings(covariates="Scanner")
    for cohort in (
        load_cohort(str(tmp_path), settings, tmp_path, as_text=["Scanner"]),
        load_unlabelled(str(tmp_path), settings, as_text=["Scanner"]),
    ):
        assert cohort.covariates["Scanner"].tolist() == ["007", "1.50", "GE"]
