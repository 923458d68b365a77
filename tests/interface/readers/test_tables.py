import contextlib
import csv
import datetime
import gzip
import lzma
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import conjugauge as cg
from conjugauge.analysis.delimited import reader
from conjugauge.models.core.errors import InputError
from conjugauge.readers import tables
from conjugauge.readers.tables import open_table

CLEAN = "kind,size,mass,ok\nAdélie,39.1,3750,yes\nGentoo,,4200,no\nAdélie,-0.5,980,\n"
EXPECTED = {
    "kind": ["Adélie", "Gentoo", "Adélie"],
    "size": [39.1, None, -0.5],
    "mass": [3750, 4200, 980],
    "ok": [True, False, None],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def values(frame):
    return {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame}


def whole(table, **options):
    return pd.concat(table.chunks(**options))


@pytest.fixture
def opened(tmp_path):
    def write_and_open(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, **options)

    return write_and_open


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 64)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 10)


FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("3750", "3.750"),
    "thousands commas": CLEAN.replace("3750", '"3,750"'),
    "title": "Birds, 2024\n\n" + CLEAN,
    "padded title": "Birds,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n") + ",,,\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "one trailing separator": CLEAN.replace("no\n", "no,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("Gentoo ", ' "Gentoo"'),
    "missing": CLEAN.replace(",,", ",N/A,").replace(",\n", ",?\n"),
    "truth": CLEAN.replace("yes", "TRUE").replace("no", "n"),
    "letter case": CLEAN.replace("Adélie,-", "ADE\u0301LIE,-"),
    "total": CLEAN + "Total,38.6,8930,\n",
    "padding": CLEAN.replace("Gentoo", "Gentoo\0"),
    "footnote": CLEAN + ",,,\nSource: field notes,,,\n",
    "total and footnotes": CLEAN + "Total (n=3),38.6,8930,\n,,,\nField notes,,,\nOf 2024,,,\n",
    "source": CLEAN + "Source: field notes,,,\n",
    "row names": "kind\tsize\tmass\tok\nP 7\tAdélie\t39.1\t3750\tyes\n"
    "P 2\tGentoo\tNA\t4200\tno\nQ 4\tAdélie\t-0.5\t980\tNA\n",
    "write.csv": "".join(f'"{i or ""}",{row}\n' for i, row in enumerate(CLEAN.split())),
    "write.table": "kind\tsize\tmass\tok\n1\tAdélie\t39.1\t3750\tyes\n"
    "2\tGentoo\tNA\t4200\tno\n3\tAdélie\t-0.5\t980\tNA\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(opened, form):
    frame = whole(opened(FORMS[form]), labels=["kind"])
    assert values(frame) == EXPECTED
    assert [dtype.name for dtype in frame.dtypes] == ["str", "float64", "float64", "boolean"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        ("a,b\n", "no rows"),
        (random.Random(0).randbytes(2000), "not text"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1 cut short", "damaged"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "Row 1 .* looks like data"),
        ("x\n1,5\n2,5\n", "--separator"),
        ("a,b,a\n1,2,3\n", "Columns 1 and 3 are both named 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Row 3 .* too few cells"),
        ("a,b,c\n1,2,3\n4,5,6,7\n6,7,8\n", "Row 3 .* too many cells"),
        ('a,b\n1,x\n2,"open\n3,y\n', "Row 3 has a stray or unclosed quote"),
        ("a;b\nx;1.234\ny;980\n", "Row 2, column 'b': '1.234' .* --decimal"),
        ('a,b\nx,980\ny,"1,234"\n', "Row 3, column 'b': '1,234' .* --decimal"),
        ('a,b\nx,1.234\nx,2.345\nx,3.456\ny,"2,35"\n', "Row 5, column 'b': '2,35'"),
        ("Title\na,b\nx,1.5\n\ny,2.O\nz,3\n", "Row 5, column 'b': '2.O' .* --kind b="),
        ("a,b\n" + "x,176\ny,81\n" * 9 + "x,076\n", "Row 20, column 'b': '076' has a leading"),
        ("a,b\nx,12%\ny,15%\n", "'12%' is not a plain number"),
        ("a,gene\n1,AA\n2,Aa\n3,AA\n", "both 'AA' and 'Aa'"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_or_ambiguous_files_name_the_cause(opened, content, message):
    with pytest.raises(InputError, match=message):
        whole(opened(content))


def test_bad_paths_and_options(tmp_path, opened):
    with pytest.raises(InputError, match="No such file"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="a folder"):
        open_table(tmp_path)
    for option, value in [("encoding", "x9"), ("encoding", "ascii"), ("separator", ";;")]:
        with pytest.raises(InputError, match=f"--{option}"):
            opened(CLEAN, **{option: value})


def test_options_settle_what_is_ambiguous(opened):
    assert values(whole(opened("a;b\nx;1.234\n", decimal=",")))["b"] == [1234]
    assert values(whole(opened("a;b\nx;1.234\n", decimal=".")))["b"] == [1.234]
    assert values(whole(opened("x\n1,5\n2,5\n", separator=";"))) == {"x": [1.5, 2.5]}
    assert opened("вес,b\n1,2\n".encode("cp1251"), encoding="cp1251").columns == ["вес", "b"]
    assert opened("Title\na,b\n1,2\n".encode("utf-8-sig"), encoding="utf-8").columns == ["a", "b"]


def test_rows_are_numbered_as_in_a_spreadsheet(opened):
    table = opened('Survey\n\nn;text\n1,5;"two\nlines"\n\n2;None\n')
    frame = whole(table)
    assert list(frame.index) == [4, 6]
    assert values(frame) == {"n": [1.5, 2], "text": ["two\nlines", "None"]}
    assert table.notes == [
        "Took row 3 as the header, and skipped what is above it.",
        "Columns are separated by ';'.",
        "Numbers have a decimal comma.",
        "Skipped 1 empty row.",
    ]


def test_find(opened):
    table = opened("Body mass ,x,X\n1,2,3\n")
    assert (table.find(" body_MASS"), table.find("X")) == ("Body mass", "X")
    with pytest.raises(InputError, match="Did you mean 'Body mass'"):
        table.find("bodymas")
    with pytest.raises(InputError, match="Did you mean 'x' or 'X'"):
        table.find("x ")


def test_labels_and_codes_stay_text(opened):
    table = opened("y,zip,x\nNA,01234,inf\n007,10115,2\nyes,,3\n1,99999,4\n,10115,5\n")
    assert values(whole(table, labels=["y"])) == {
        "y": ["NA", "007", "yes", "1", None],
        "zip": ["01234", "10115", None, "99999", "10115"],
        "x": [np.inf, 2, 3, 4, 5],
    }
    assert any("'NA' in 'y' as a class" in note for note in table.notes)


def test_a_label_is_missing_where_other_columns_use_the_spelling_for_gaps(opened):
    table = opened("y,x\na,NA\nNA,2\nb,3\n")
    assert values(whole(table, columns=["y"], labels=["y"])) == {"y": ["a", None, "b"]}
    assert any("missing label" in note for note in table.notes)
    assert values(whole(table, labels=["y"], strings=["y"]))["y"] == ["a", "NA", "b"]


def test_requested_kinds_and_known_levels(opened):
    table = opened("gene,ok,place,dose\nAA,yes,NA,1.0\nAa,No,EUROPE,2\naa,1,Mars,n/a\n")
    known = {"place": ["NA", "Europe"], "dose": ["1", "2"], "target": ["a"]}
    assert values(whole(table, strings=["gene"], numbers=["ok"], known=known)) == {
        "gene": ["AA", "Aa", "aa"],
        "ok": [1, 0, 1],
        "place": ["NA", "Europe", "Mars"],
        "dose": ["1", "2", None],
    }
    with pytest.raises(InputError, match="could be any of the model's levels"):
        whole(table, known={"gene": ["AA", "Aa"]})


def test_free_text_is_not_merged(opened):
    texts = ["See you at the door", "see you at the DOOR", "Ok", "ok"]
    assert values(whole(opened("\n".join(["text", *texts])))) == {"text": texts}


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("Birds")
    day = datetime.datetime(2024, 1, 31)
    for row in [["Title"], ["y", "x", "ok", "day"], [1, 1.234, True, day], [], [2.0, "NA", False]]:
        sheet.append(row)
    book.save(tmp_path / "birds.xlsx")
    frame = whole(open_table(tmp_path / "birds.xlsx"), labels=["y"])
    assert list(frame.index) == [3, 5]
    assert values(frame) == {
        "y": ["1", "2"],
        "x": [1.234, None],
        "ok": [True, False],
        "day": ["2024-01-31", None],
    }


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    frame = pd.DataFrame({"site": list("aaabbc"), "sex": list("FFMFFM"), "n": range(6)})
    frame = frame.assign(visit=[1, 2, 1, 1, 2, 1])[["site", "sex", "visit", "n"]]
    frame.set_index(["site", "sex", "visit"]).to_excel(tmp_path / "merged.xlsx")
    assert openpyxl.load_workbook(tmp_path / "merged.xlsx").active.merged_cells.ranges
    assert values(whole(open_table(tmp_path / "merged.xlsx"))) == values(frame)


def test_a_title_over_a_table_that_starts_in_the_second_column(opened):
    assert opened(",Plant growth,\n,,\n,weight,group\n,4.2,a\n,5.1,b\n").columns == [
        "weight",
        "group",
    ]


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        (",21,2.1", 6),
        ("All sites,21,", 6),
        ("g,21,2.1", 7),
        (",21,0.4", 7),
        ("Total Recall,9,1", 7),
    ],
)
def test_a_last_row_is_a_total_only_if_it_says_so_or_adds_up(opened, last, rows):
    body = "".join(f"{site},{n},0.{n}\n" for n, site in enumerate("abcdef", 1))
    assert len(whole(opened(f"site,n,x\n{body}{last}\n"))) == rows


def test_a_label_is_the_same_however_it_was_saved(opened):
    for text in ("y,x\n4.0,1.5\n0.5,2.5\n,3.5\n", "y;x\n4,0;1,5\n0,5;2,5\n;3,5\n"):
        for strings in ([], ["y"]):
            frame = whole(opened(text), labels=["y"], strings=strings)
            assert values(frame)["y"] == ["4", "0.5", None]
    assert list(whole(opened("icd\n250\n250.0\n"), strings=["icd"])["icd"]) == ["250", "250.0"]
    answers = whole(opened("y\nyes\nyes\nY\nno\nno\nN\nTRUE\n"), labels=["y"])["y"]
    assert answers.value_counts().to_dict() == {"yes": 4, "no": 3}
    assert whole(opened("y\nN\nNo\nFe\n"), labels=["y"])["y"].nunique() == 3


def test_parquet(tmp_path):
    columns = {
        "y": [1.0, float("nan"), 2e10],
        "n": [1, None, 3],
        "ok": [True, None, False],
        "level": pa.array(["a", None, "b"]).dictionary_encode(),
        "day": [datetime.date(2024, 1, 31), None, None],
        "nested": [[1], [], None],
    }
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = open_table(tmp_path / "t.parquet")
    frame = whole(table, columns=table.columns[:-1], labels=["y"])
    assert list(frame.index) == [1, 2, 3]
    assert values(frame) == {
        "y": ["1", None, "20000000000"],
        "n": [1, None, 3],
        "ok": [True, None, False],
        "level": ["a", None, "b"],
        "day": ["2024-01-31", None, None],
    }
    with pytest.raises(InputError, match="'nested' holds list"):
        whole(table)


def test_late_chunks_keep_the_dtypes_and_spellings(opened, small_chunks):
    table = opened("y,x,ok,zip\n" + "Adelie,1,y,007\n" * 40 + "ADELIE,,,12\n" * 40)
    chunks = list(table.chunks())
    assert len(chunks) > 3
    assert all(chunk.dtypes.equals(chunks[0].dtypes) for chunk in chunks)
    assert values(chunks[-1][-1:]) == {"y": ["Adelie"], "x": [None], "ok": [None], "zip": ["12"]}
    pd.testing.assert_frame_equal(whole(table), pd.concat(chunks))


@pytest.mark.parametrize(("row", "value"), [("1.5x,y", "1.5x"), ("2,maybe", "maybe")])
def test_a_typo_in_a_late_chunk_names_its_row(opened, small_chunks, row, value):
    with pytest.raises(InputError, match=f"Row 102, column .*'{value}'"):
        whole(opened("x,ok\n" + "1.5,y\n" * 100 + row))


@settings(derandomize=True, max_examples=60, deadline=None)
@example(rows=[(None, ";\n;")], dialect=(",", "."), encoding="utf-8", block=64)
@given(
    rows=st.lists(
        st.tuples(st.none() | st.floats(allow_nan=False), st.text('ab ,;"\t\né', max_size=8)),
        min_size=1,
        max_size=30,
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.sampled_from([64, 1 << 20]),
)
def test_what_is_written_is_read_back(tmp_path_factory, rows, dialect, encoding, block):
    separator, decimal = dialect
    path = tmp_path_factory.getbasetemp() / "written.csv"
    expected = {"x": [x for x, _ in rows], "text": [f"<{text}>" for _, text in rows]}
    with path.open("w", encoding=encoding, newline="") as file:
        written = ["" if x is None else repr(x).replace(".", decimal) for x in expected["x"]]
        body = zip(written, expected["text"], strict=True)
        csv.writer(file, delimiter=separator).writerows([["x", "text"], *body])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_BYTES", block)
        frame = whole(open_table(path, decimal=decimal), strings=["text"])
    assert values(frame) == expected
    assert list(frame.index) == list(range(2, len(rows) + 2))


def test_reading_csv_imports_nothing_heavy(opened):
    script = (
        "import sys; from conjugauge.readers.tables import open_table\n"
        "list(open_table(sys.argv[1]).chunks())\n"
        "print(*{'pymc', 'scipy', 'sklearn', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, opened(CLEAN).path]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize("title", ["Birds, Palmer Station, 2024, final", "a,b,c,d", "a,b,c,d,e"])
def test_a_title_as_full_as_the_header(opened, title):
    assert values(whole(opened(f"{title}\n{CLEAN}", wanted=["Kind"]), labels=["kind"])) == EXPECTED


@pytest.mark.parametrize("separator", ["\t", " ", ";", ","])
@pytest.mark.parametrize("names", ["123", ["Fiat 128", "Volvo", "Audi"]])
def test_write_table_with_two_columns(opened, separator, names):
    rows = [['"x"', '"y"'], *([f'"{name}"', f"{n}.5", '"a b"'] for n, name in enumerate(names))]
    table = opened("".join(separator.join(row) + "\n" for row in rows))
    assert values(whole(table)) == {"x": [0.5, 1.5, 2.5], "y": ["a b"] * 3}


def test_a_title_that_is_one_cell_short_is_no_header(opened):
    assert opened("Birds;2024;May\nid;x;y;z\na;1;2;3\nb;2;3;4\nc;3;4;5\n").columns == ["id", *"xyz"]


@pytest.mark.parametrize("module", [gzip, lzma])
def test_compressed_text(opened, module):
    packed = module.compress(GERMAN.encode("cp1252"))
    assert values(whole(opened(packed), labels=["kind"])) == EXPECTED
    with pytest.raises(InputError, match="damaged"):
        opened(packed[:-12])


MEASURED = pd.DataFrame({"x": [1.5, 2.25, 4, 8, 3, 9], "n": [3, 1, 4, 1, 5, 9]}, list("abcdef"))


@pytest.mark.parametrize(
    ("below", "rows"),
    [
        ("Mean,4.6,3.8\n", 6),
        ("Mean:,,\n", 6),
        (",,\nAVERAGE,4.625,3.83\n", 6),
        ("Total,27.75,23\nMean,4.6,3.8\nSD,3.1,3\n", 6),
        ("Max,9,9\n", 6),
        (MEASURED.describe().to_csv(header=False), 6),
        ("Max,2,7\n", 7),
        ("SD,2,7\n", 7),
        ("Average,2,7\n", 7),
        ("Max,2,7\nMean,4.2,4.3\n", 7),
    ],
)
def test_rows_of_statistics_below_a_table(opened, below, rows):
    table = opened(MEASURED.to_csv(index_label="name") + below)
    assert len(whole(table)) == rows
    assert rows == 7 or any("a summary" in note for note in table.notes)


def test_hidden_rows_and_columns_get_a_note(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        MEASURED.to_excel(writer, index_label="name")
        writer.book.active.row_dimensions.group(3, 4, hidden=True)
        writer.book.active.column_dimensions.group("B", "C", hidden=True)
    table = open_table(tmp_path / "t.xlsx")
    assert len(whole(table)) == 6
    assert "2 hidden or filtered rows too, from row 3" in table.notes[0]
    assert "hidden columns too: 'x', 'n'" in table.notes[1]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{n}.5" for n in range(70)] + ["low"] * 30, None),
        ([f"{n}.5" for n in range(70)] + [f"T{n % 25}" for n in range(30)], "categorical"),
        ([f"{n}.5" for n in range(70)] + ["?", "n/a", "None"] * 10, "gaussian"),
        (["0", "1", "2"] * 32 + ["3+"] * 4, "categorical"),
        (["0", "1"] * 49 + ["0", "l"], None),
        (["<20", "20-40", ">40", "<20"] * 25, "categorical"),
        (["007", "010", "120", "300"] * 25, "categorical"),
        ([str(n) for n in range(99)] + ["076"], None),
        ([f"{n}%" for n in range(100)], None),
        (["yes", "N", "NA", "TRUE"] * 25, "bernoulli"),
    ],
)
def test_a_file_and_a_dataframe_give_a_column_one_kind(opened, cells, kind):
    def kind_of(read):
        with contextlib.suppress(InputError):
            return cg.NaiveBayes().fit(read(), [0, 1] * 100).kinds_["x"]

    frame = pd.DataFrame({"x": cells * 2})
    assert kind_of(lambda: frame) == kind_of(lambda: whole(opened(frame.to_csv()))) == kind


def test_a_formula_with_no_result_is_not_taken_for_missing(tmp_path):
    table = MEASURED.assign(twice=[f"=2*B{row}" for row in range(2, 8)]).astype(object)
    table.loc["Total"] = ["=SUM(B2:B7)", None, None]
    table.to_excel(tmp_path / "t.xlsx", index_label="name")
    assert len(whole(open_table(tmp_path / "t.xlsx"), columns=["x"])) == 6
    with pytest.raises(InputError, match="Row 2, column 'twice' has a formula"):
        whole(open_table(tmp_path / "t.xlsx"))
