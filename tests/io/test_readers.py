import bz2
import gzip
import lzma
import warnings

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl

CLEAN = """bus,day,wear,action,n
Zoë,2024-01-30,0.5,keep,1
Zoë,2024-01-31,1200,révisé,1500
Zoë,2024-02-01,3,,1
007,2024-01-30,3,keep,2
007,2024-01-31,0.5,keep,1
"""
COLUMNS = {"state": "wear", "episode": "bus", "step": "day", "count": "n"}
GERMAN = CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1500", "1.500")
HEADER, *ROWS = CLEAN.splitlines()
FORMS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows line ends": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": GERMAN.encode(),
    "separator hint": f"sep=;\n{GERMAN}".encode(),
    "thousands": CLEAN.replace("1500", '"1,500"').replace("1200", '"1,200"').encode(),
    "title rows": f'Wear, by bus,,,,\n,,,,\n"Exported 5\n{CLEAN}'.encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "stray spaces": CLEAN.replace(",", " , ").replace("keep", "keep\xa0").encode(),
    "header case": "\n".join([HEADER.upper(), *ROWS]).encode(),
    "trailing commas": ",\n".join([f"{HEADER}\n{ROWS[0]}", *ROWS[1:]]).encode(),
    "joined files": "\n".join([HEADER, *ROWS[3:], HEADER, *ROWS[:3]]).encode(),
    "whole floats": CLEAN.replace(",3,", ",3.0,", 1).encode(),
    "episode case": CLEAN.replace("Zoë,2024-01-31", "zoë,2024-01-31").encode(),
    "decomposed accent": CLEAN.replace("Zoë", "Zoe\u0308", 1).encode(),
    "missing as NA": CLEAN.replace(",,", ",NA,").encode(),
    "full-width digits": CLEAN.replace("0.5", "０．５", 1).encode(),
    "nul": CLEAN.replace("keep", "keep\0", 1).encode("utf-8-sig"),
}


def assert_is_the_sample(demos):
    frame = demos.to_frame().drop(columns="step").astype(object).fillna("-")
    assert frame.to_numpy().tolist() == [
        ["007", 3, "keep", 0.5, 2],
        ["007", 0.5, "keep", "-", 1],
        ["Zoë", 0.5, "keep", 1200, 1],
        ["Zoë", 1200, "révisé", 3, 1500],
        ["Zoë", 3, "-", "-", 1],
    ]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def sample(saved):
    return pd.read_csv(saved(CLEAN), dtype={"bus": str}, parse_dates=["day"])


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(saved, form):
    assert_is_the_sample(birl.read_demonstrations(saved(FORMS[form]), **COLUMNS))


def test_a_row_of_totals_is_left_out_aloud(saved):
    with pytest.warns(UserWarning, match="row 7 is a row of totals"):
        demos = birl.read_demonstrations(saved(CLEAN + "Total,,1207,,1505"), **COLUMNS)
    assert_is_the_sample(demos)


def test_other_formats(saved, sample, tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        sample.to_excel(book, sheet_name="Log", startrow=2, startcol=1)
        book.sheets["Log"].merge_cells("C4:C6")
    sample.set_index("bus").to_parquet(tmp_path / "log.parquet")
    for name in ("log.xlsx", "log.parquet"):
        assert_is_the_sample(birl.read_demonstrations(tmp_path / name, **COLUMNS))


def test_two_sheets_that_fit_need_a_name(sample, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        sample.head(1).to_excel(book, sheet_name="2023")
        sample.to_excel(book, sheet_name="2024")
    with pytest.raises(birl.InputError, match="'2023', '2024'. Give `sheet`"):
        birl.read_demonstrations(path, **COLUMNS)
    assert_is_the_sample(birl.read_demonstrations(path, sheet="2024", **COLUMNS))


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_whole_or_refused(saved, suffix, packer):
    packed, name = packer.compress(CLEAN.encode()), f"log.csv.{suffix}"
    assert_is_the_sample(birl.read_demonstrations(saved(packed, name), **COLUMNS))
    for start in range(10, len(packed) - 8, 9):
        for damaged in packed[:start], packed[:start] + b"\xff" * 8 + packed[start + 8 :]:
            with pytest.raises(birl.InputError, match="cannot be read"):
                birl.read_demonstrations(saved(damaged, name), **COLUMNS)


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "large.parquet"])
def test_a_damaged_workbook_or_parquet_file_is_refused(saved, sample, name, monkeypatch):
    if name == "large.parquet":
        monkeypatch.setattr("bayes_irl.io.readers.MOST_ROWS_LOADED", 0)
    path = saved("", name)
    (sample.to_excel if name == "log.xlsx" else sample.to_parquet)(path)
    whole = path.read_bytes()
    start = whole.find(b"sheet1.xml") + 40 if name == "log.xlsx" else 4
    for damaged in whole[: len(whole) // 2], whole[:start] + b"\xff" * 40 + whole[start + 40 :]:
        with pytest.raises(birl.InputError, match="cannot be read"):
            birl.read_demonstrations(saved(damaged, name), **COLUMNS)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["1А", "1Б"]),
        ("cp1254", ["Muğla", "hayır"]),
        ("gbk", ["3号", "A区"]),
        ("cp1250", ["Plzeň", "Łódź"]),
        ("cp1251", ["Казань", "Москва"]),
        ("koi8-r", ["да", "нет"]),
        ("gbk", ["上海", "北京"]),
        ("big5", ["臺北", "高雄"]),
        ("cp932", ["いいえ", "はい"]),
        ("cp949", ["부산", "서울"]),
    ],
)
def test_any_other_code_page_is_asked_for(saved, encoding, names):
    path = saved("state,action\n{},go\n{},go\n".format(*names).encode(encoding))
    with pytest.raises(birl.InputError, match="line 2 is not text in UTF-8.* encoding="):
        birl.read_demonstrations(path)
    assert birl.read_demonstrations(path, encoding=encoding).states.tolist() == names


@pytest.mark.parametrize(
    "names", [["año", "€5"], ["Größe", "Ärger"], ["aller à pied", "l’été créée"], ["25°C", "AÇÃO"]]
)
def test_western_text_is_read_with_a_warning(saved, names):
    path = saved("state,action\n{},go\n{},go\n".format(*names).encode("cp1252"))
    with pytest.warns(UserWarning, match="read as Windows-1252, so that line 2"):
        assert birl.read_demonstrations(path).states.tolist() == names


@pytest.mark.parametrize("content", ["5.0,1.0\n4.0,0.0\n", "new;run\nworn;fix\nnew;run\n"])
def test_a_missing_header_is_named(saved, content):
    for read in birl.read_demonstrations, birl.read_features, birl.fit_comparisons:
        with pytest.raises(birl.InputError, match="add a header row"):
            read(saved(content))


def actions_log(actions):
    return birl.Demonstrations(pd.DataFrame({"state": 0, "action": actions}), next_state="state")


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("run", "run."),
        ("run", "rnu"),
        ("run", "runn"),
        ("keep", "kep"),
        ("replace", "Replase"),
        ("turn left", "turn_left"),
        ("bay 12", "bay 12,"),
    ],
)
def test_a_label_seen_once_that_nearly_matches_a_common_one_is_pointed_out(common, rare):
    with pytest.warns(UserWarning, match=f"'{rare}' occurs only once, and is much like '{common}'"):
        birl.MDP.estimate(actions_log([common, "wait"] * 10 + [rare]), 0.9)


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        (["s1"], "s2"),
        (["p10"], "p11"),
        (["state_10"], "state_100"),
        (["dose 1.5"], "dose 15"),
        (["level -1"], "level 1"),
        (["zone A"], "zone B"),
        (["groupA"], "groupB"),
        (["A"], "A-"),
        (["car"], "cart"),
        (["Iran"], "Iraq"),
        (["north"], "south"),
        (["XOXOO", "XOOOO"], "XXXOO"),
    ],
)
def test_labels_that_are_merely_alike_raise_no_alarm(common, rare):
    with warnings.catch_warnings(action="error"):
        assert rare in birl.MDP.estimate(actions_log(common * 10 + [rare]), 0.9).actions


@pytest.mark.parametrize("names", [["007", "7"], ["1.1", "1.10"], ["12e3", "5"], ["None", "nil"]])
def test_names_that_look_like_something_else_are_kept(saved, names):
    path = saved("state,action,next_state\n{0},go,{1}\n{1},go,{0}".format(*names))
    demos = birl.read_demonstrations(path, next_state="next_state")
    assert birl.MDP.estimate(demos, 0.9).states.tolist() == names


@pytest.mark.parametrize("marker", ["NA", ".", "NULL", "#VALUE!"])
@pytest.mark.parametrize("row", ["2,{},1", "2,5,{}"])
def test_a_missing_value_among_numbers_is_no_label(saved, marker, row):
    path = saved(f"t,state,action\n1,4,0\n{row.format(marker)}\n3,4,1")
    with pytest.raises(birl.InputError, match="row 3: .* blank"):
        birl.read_demonstrations(path, step="t")


def test_a_possible_missing_value_among_names_is_kept_aloud(saved):
    with pytest.warns(UserWarning, match="row 3: the state holds 'NA', which is read as a"):
        demos = birl.read_demonstrations(saved("state,action\nEU,go\nNA,go"))
    assert demos.states.tolist() == ["EU", "NA"]


def test_every_table_takes_the_options_that_its_messages_ask_for(saved):
    path = saved("state;action;next_state;probability;reward\na;go;a;1,000;1,000\na;no;a;1;0")
    with pytest.raises(birl.InputError, match="give the decimal mark"):
        birl.MDP.from_table(path, 0.9)
    mdp = birl.MDP.from_table(path, 0.9, decimal=",")
    assert mdp.transitions.data.tolist() == [1, 1]
    demos = birl.read_demonstrations(path, next_state="next_state")
    assert birl.MDP.estimate(demos, 0.9, support=path, decimal=",").available.all()
    features = birl.read_features(path, columns="reward", decimal=",")
    assert mdp.pair_array(features["reward"], "reward").tolist() == [[1, 0]]
    result = birl.pro_rl(path, ["a"], 0.9, regularization=1, cloning_share=0, decimal=",")
    np.testing.assert_allclose(result.policy, [[0.75, 0.25]], atol=1e-6)


def test_r_style_missing_values_at_the_end_of_an_episode(saved):
    path = saved("state,action,next\n1,0,2\n2,1,3\n3,NA,NA\n")
    demos = birl.read_demonstrations(path, next_state="next")
    assert (demos.states.tolist(), demos.actions.tolist(), len(demos)) == ([1, 2, 3], [0, 1], 2)


def test_letter_case_in_labels(saved):
    demos = birl.read_demonstrations(
        saved("t,state,action\n1,a,keep\n2,A,Keep\n3,a,keep"), step="t"
    )
    known = birl.MDP(np.full((2, 1, 2), 0.5), 0.9, states=["A", "a"], actions=["KEEP"])
    assert demos.counts(known).tolist() == [[1], [2]]
    with pytest.raises(birl.InputError, match="unclear whether to read the state 'A' as 'a'"):
        birl.MDP.estimate(demos, 0.9)
    with pytest.warns(UserWarning, match="'Keep' as 'keep'"):
        assert birl.MDP.estimate(demos, 0.9, states=["a", "A"]).actions.tolist() == ["keep"]


def test_numbers_in_any_notation(saved):
    path = saved("state;x;y\na;25%;1 234,5\nb;−1,5;(3)\nc;2,5E-1;4 €\nd;TRUE;1.000\n")
    found = [feature.tolist() for feature in birl.read_features(path).values()]
    assert found == [[0.25, -1.5, 0.25, 1], [1234.5, -3, 4, 1000]]


def test_a_word_among_numbers_or_flags_is_named():
    frame = pd.DataFrame({"state": 0, "action": 0, "n": ["3", "n"], "done": ["no", "maybe"]})
    with pytest.raises(birl.InputError, match="row 1: column 'n' holds 'n'"):
        birl.Demonstrations(frame, count="n")
    with pytest.raises(birl.InputError, match="row 1: column 'done' holds 'maybe'"):
        birl.Demonstrations(frame, terminated="done")


def test_an_unclear_decimal_mark_is_asked_for(saved):
    path = saved("state;action;n\na;go;1.250\n")
    with pytest.raises(birl.InputError, match="row 2: column 'n' holds '1.250'. That may be"):
        birl.read_demonstrations(path, count="n")
    assert len(birl.read_demonstrations(path, count="n", decimal=",")) == 1250


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "log.csv is empty"),
        (HEADER, "log.csv", "log.csv is empty"),
        (CLEAN.replace("wear", "miles"), "log.csv", "log.csv has no column 'wear'"),
        (CLEAN.replace(",n\n", ",n,wear\n"), "log.csv", "2 columns called"),
        (CLEAN.replace("0.5", "0,5"), "log.csv", "row 2 has more cells than the header"),
        (CLEAN.replace("0.5", '"0.5', 1), "log.csv", "cannot be read"),
        ("Title\n\n" + CLEAN.replace("1200", "NaN"), "log.csv", "row 5: column 'wear' is blank"),
        (CLEAN.replace("1200", "inf"), "log.csv", "row 3: column 'wear' holds inf"),
        (CLEAN.replace("1500", "many"), "log.csv", "row 3: column 'n' holds 'many'"),
        (CLEAN + ROWS[0], "log.csv", "row 2: step .* of episode 'Zoë' is duplicated in row 7"),
        (bytes(range(256)) * 9, "log.csv", "is not text"),
        (CLEAN, "log.xlsx", "cannot be read"),
        (CLEAN, "log.parquet", "cannot be read"),
    ],
)
def test_bad_files_are_refused(saved, content, name, message):
    with pytest.raises(birl.InputError, match=message):
        birl.read_demonstrations(saved(content, name), **COLUMNS)


def test_missing_and_oversized_files_are_refused(tmp_path):
    for name in ("log.csv", "log.xlsx", "log.parquet"):
        with pytest.raises(birl.InputError, match="does not exist"):
            birl.read_demonstrations(tmp_path / name)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(birl.InputError, match="past the limit"):
        birl.read_demonstrations(tmp_path / "huge.csv")
