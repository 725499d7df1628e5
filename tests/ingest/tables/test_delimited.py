import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile

import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import SMALL, contents, plain, saved, whole

ROWS = [["a", "1", "2.5", "x, y"], ["b", "NA", "-0.25", "z"], ["a", "3", "4", 'say "hi"']]
HEADER = ["user", "n", "x", "note"]


def expected(repeats):
    one = {
        "a": {"n": [1, 3], "x": [2.5, 4], "note": ["x, y", 'say "hi"']},
        "b": {"n": [None], "x": [-0.25], "note": ["z"]},
    }
    return {c: {name: v * repeats for name, v in own.items()} for c, own in one.items()}


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def zipped(text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", text)
    return data.getvalue()


def commas(rows):
    return [[*row[:2], row[2].replace(".", ","), row[3]] for row in rows]


FORMS = {
    "clean": written,
    "tabs": lambda r: written(r, delimiter="\t"),
    "semicolons": lambda r: written(r, delimiter=";"),
    "bars": lambda r: written(r, delimiter="|"),
    "double colons": lambda r: written(r, delimiter="|").replace("|", "::"),
    "aligned": lambda r: written(r, delimiter=" ").replace(" NA ", "    NA  "),
    "spaces after commas": lambda r: written(r, delimiter="|", quoting=1).replace("|", ", "),
    "windows": lambda r: written(r, lineterminator="\r\n"),
    "old mac": lambda r: written(r, lineterminator="\r"),
    "no last line end": lambda r: written(r)[:-1],
    "all quoted": lambda r: written(r, quoting=csv.QUOTE_ALL),
    "backslashes": lambda r: written(r).replace('""hi""', '\\"hi\\"'),
    "mark": lambda r: "\ufeff" + written(r),
    "sep line": lambda r: "\ufeffsep=;\r\n" + written(r, delimiter=";"),
    "title": lambda r: "Ratings, by user\n\n" + written(r),
    "padded title": lambda r: "Ratings,,,\nExported:,2024-01-31,,\n,,,\n" + written(r),
    "comments": lambda r: "# a comment\n" * 7 + written(r),
    "group names": lambda r: "who,numbers,,\n" + written(r),
    "empty rows": lambda r: written([*r[:2], [], [" "], [""] * 4, *r[2:], [""] * 4, ["  "], []]),
    "empty last column": lambda r: written([[*row, ""] for row in r]),
    "rows end with commas": lambda r: written([r[0], *([*row, ""] for row in r[1:])]),
    "header ends with a comma": lambda r: written([[*r[0], ""], *r[1:]]),
    "header again": lambda r: written([*r[:2], r[0], *r[2:]]),
    "joined files": lambda r: f"\ufeff{written(r[:2])}\ufeff{written([r[0], *r[2:]])}",
    "spaces around names": lambda r: written([[f"{name} " for name in r[0]], *r[1:]]),
    "decimal commas": lambda r: written(commas(r), delimiter=";"),
    "quoted decimal commas": lambda r: written(commas(r)),
    "gzip": lambda r: gzip.compress(written(r).encode()),
    "bz2": lambda r: bz2.compress(written(r).encode()),
    "xz": lambda r: lzma.compress(written(r).encode()),
    "zstd": lambda r: pa.compress(written(r).encode(), "zstd", asbytes=True),
    "lz4": lambda r: pa.compress(written(r).encode(), "lz4", asbytes=True),
    "zip": lambda r: zipped(written(r)),
}


@pytest.mark.parametrize("repeats", [1, 2000])  # Python parses a small file, and Arrow a large one.
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, form, repeats):
    path = saved(tmp_path, FORMS[form]([HEADER, *ROWS * repeats]), "table.dat")
    assert contents(cd.from_table(path, "user", memory_limit=SMALL)) == expected(repeats)


@pytest.mark.parametrize("form", FORMS)
def test_the_header_is_found_without_a_column_name_to_go_by(tmp_path, form):
    arrays = whole(saved(tmp_path, FORMS[form]([HEADER, *ROWS])))
    assert list(arrays) == HEADER
    assert plain(arrays["x"]) == [2.5, -0.25, 4]


@pytest.mark.parametrize("seed", range(12))
def test_any_text_comes_back_exactly(tmp_path, seed):
    rng = random.Random(seed)
    pieces = ["word", ",", ";", "\t", "|", '"', "\n", "\r\n", " ", "é", "\\", "'", "NA", "7", "\0"]
    texts = ["w" + "".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(9000)]
    texts = texts[: rng.choice([3, 300, 9000])]
    rows = [["n", "text", "x"], *([n, text, n / 8] for n, text in enumerate(texts))]
    # Python 3.10's csv module cannot write a NUL, so another character stands in for it.
    rows = [[str(cell).replace("\0", "\1") for cell in row] for row in rows]
    text = written(rows, delimiter=rng.choice(",;\t|"), lineterminator="\r\n")
    path = saved(tmp_path, text.replace("\1", "\0"))
    assert plain(whole(path, memory_limit=SMALL, decimal=".")["text"]) == texts


def test_odd_names_are_kept(tmp_path):
    names = ["a b", 'q"q', "select", "a.b", "a/b", "Größe (cm)", "x,y", "*", "A B", "two\nlines"]
    path = saved(tmp_path, written([["id'; --", *names], ["u", *range(len(names))]]))
    assert list(cd.from_table(path, "id'; --").arrays("u")) == names


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        ("a,1,2.5\nb,5,9\n", {}, {"column0": ["a", "b"], "column1": [1, 5], "column2": [2.5, 9]}),
        ("1,5;2,5\n3,5;4\n", {}, {"column0": [1.5, 3.5], "column1": [2.5, 4]}),
        ("a,?\nb,5\n", {"column_names": ["u", "n"]}, {"u": ["a", "b"], "n": [None, 5]}),
        ("U,N\nb,5\n", {"column_names": ["u", "n"]}, {"u": ["b"], "n": [5]}),
        ("1,N\n2,B\n", {"column_names": ["u", "n"]}, {"u": [1, 2], "n": ["N", "B"]}),
        ("w,n\na,1\nb,1\nsum,1\n", {}, {"w": ["a", "b", "sum"], "n": [1, 1, 1]}),
        ("w,n\na,2\nb,1\nc,1\nmean,1\n", {"columns": ["n"]}, {"n": [2, 1, 1, 1]}),
        ("ip;x\n192.168.100.200;1,5\n", {}, {"ip": ["192.168.100.200"], "x": [1.5]}),
        (
            "n;x\n1.168.100.200;1,5\n7;2\n",
            {"columns": ["n"], "decimal": ","},
            {"n": [1168100200, 7]},
        ),
        ("pain,x\nnone,1\nnone,2\n", {}, {"pain": ["none", "none"], "x": [1, 2]}),
        ("p,q\n1,5\n", {"column_names": ["u", "n"]}, {"u": [1], "n": [5]}),
        ("1,\n2,\n", {"column_names": ["u", "n"]}, {"u": [1, 2], "n": [None, None]}),
        (",x\n0,5\n1,7\n", {}, {"column0": [0, 1], "x": [5, 7]}),
        ("a,,c\n1,2,3\n", {}, {"a": [1], "column1": [2], "c": [3]}),
        ("n,2023,2024\n7,5,9\n", {}, {"n": [7], "2023": [5], "2024": [9]}),
        ("0,1\n5,9\n", {"header": True}, {"0": [5], "1": [9]}),
        ("a,b\nc,d\n", {"header": False}, {"column0": ["a", "c"], "column1": ["b", "d"]}),
        ("name\nAda King\nBo\n", {}, {"name": ["Ada King", "Bo"]}),
        ("p,q\na,b\n1,2\n", {"skip_rows": 1}, {"a": [1], "b": [2]}),
        ("a,b\nx,2\nTotal,2\n", {"skip_footer": 1}, {"a": ["x"], "b": [2]}),
        ("a,b\nx,2\nTotal,2\n", {"skip_footer": 0}, {"a": ["x", "Total"], "b": [2, 2]}),
        ('a\tb\n"x" y\t2\n', {"quote": ""}, {"a": ['"x" y'], "b": [2]}),
        ("a,b\n x ,2\n", {}, {"a": [" x "], "b": [2]}),
        ("a,b\n x ,2\n", {"strip": True}, {"a": ["x"], "b": [2]}),
        ("text\nhi\na; b\nc|d\ne\n", {}, {"text": ["hi", "a; b", "c|d", "e"]}),
        ("start time\n2024-01-31 10:00:00\n", {}, {"start time": ["2024-01-31 10:00:00"]}),
        ("# x y\n1 7 3\n4 6 5\n", {}, {"column0": [1, 4], "column1": [7, 6], "column2": [3, 5]}),
        (",0\n0,1.5\n1,2\n", {}, {"column0": [0, 1], "0": [1.5, 2]}),
        ("0,1\n0,1\n1,1\n", {"header": True}, {"0": [0, 1], "1": [1, 1]}),
        (
            "u1,10,20\nu2,1,2\n",
            {},
            {"column0": ["u1", "u2"], "column1": [10, 1], "column2": [20, 2]},
        ),
        ("a,10,20\nb,1,2\n", {"columns": ["column1"]}, {"column1": [10, 1]}),
        ("u,n\na,1\nb,2\nc,3\n", {}, {"u": ["a", "b", "c"], "n": [1, 2, 3]}),
        ("word\nthe\nsum\n", {}, {"word": ["the", "sum"]}),
        ("a~b\nx~2\n", {"delimiter": "~"}, {"a": ["x"], "b": [2]}),
        ("a,b\né,2\n".encode("cp1252"), {"encoding": "cp1252"}, {"a": ["é"], "b": [2]}),
    ],
)
def test_layouts_and_the_arguments_that_settle_them(tmp_path, text, options, columns):
    arrays = whole(saved(tmp_path, text), **options)
    assert {name: plain(values) for name, values in arrays.items()} == columns


LONG = "u,n,t\n" + "a,1,x\n" * 30_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("u,n\n", "has no rows"),
        ("0,1,2\n5,9,4\n", "header=True"),
        ("a,b\na,c\n", "header=True"),
        ("a,x,\nb,y,2\nc,z,5\n", "header=True"),
        ("x\n1,5\n2,5\n", "skip_rows=1"),
        ("Report,,\n1,5,3\n4,2,6\n", "skip_rows="),
        ("1,2\n1,5,3\n4,2,6\n", "Line 1 .* 2 cells"),
        ("x,y\nr1,1,2\nr2,3,4\n", "2 names, but its rows have 3"),
        ("u,x,y\n,mm,g\na,1,2\nb,3,4\n", "skip_rows=2 and column_names="),
        ("u,n\na,1\nTotal,1\n", "skip_footer=1"),
        ("u,n,t\na,1,x\nb,2\nc,3,y\n", "Line 3 .* 2 cells"),
        ("u,n,t\na,1\nb,2\n", "Line 2 .* 2 cells"),
        ('u,n,t\na,1,"x\nb,2,y\n', "Line 2 .* never closed"),
        (LONG + "b,2", "Line 30002 .* 2 cells"),
        (LONG + "b,2,x,y\n", "Line 30002 .* 4 cells"),
        (LONG + 'b,2,"x\nc,3,y\n', "Line 30002 .* never closed"),
        (LONG + 'b,2,"x', "Line 30002 .* never closed"),
        (LONG + 'b,2,"x\nc,3,y"z\n', "Line 30002 .* inside a cell"),
        (LONG + 'b,2,"x \\"y\\" z"\n', "Line 30002 .* escape="),
        ("u,n\né,1\n".encode("cp1252"), "encoding="),
        ((LONG + "é,1,x\n").encode("cp1252"), "encoding="),
        ("u,n\na,1\n".encode("utf-16-le"), "encoding="),
        (gzip.compress(LONG.encode())[:-40], "cut short"),
        (lzma.compress(LONG.encode())[:-40], "cut short"),
        ("<!DOCTYPE html><p>Sign in</p>", "web page"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_doubtful_file_gets_a_message_and_leaves_nothing(tmp_path, text, message):
    with pytest.raises(cd.InputError, match=message):
        whole(saved(tmp_path, text), path=tmp_path / "store", memory_limit=SMALL)
    assert not (tmp_path / "store").exists()


def test_blocks_may_end_anywhere_among_quotes(tmp_path):
    rows = [f'{n},"a\r\n\r\n\r\n",{"5" * (n % 7)}\'10"\n' for n in range(30_000)]
    arrays = whole(saved(tmp_path, "n,lines,height\n" + "".join(rows)), memory_limit=SMALL)
    assert arrays["n"].tolist() == list(range(30_000))
    assert set(arrays["lines"]) == {b"a\r\n\r\n\r\n"}


def test_a_row_longer_than_a_block(tmp_path):
    arrays = whole(saved(tmp_path, f"{LONG}b,2,{'y' * 700_000}\nc,3,z\n"), memory_limit=SMALL)
    assert list(map(len, arrays["t"])) == [1] * 30_000 + [700_000, 1]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_is_never_guessed(tmp_path, encoding):
    text = "\ufeff" * encoding.endswith("e") + written([HEADER, *ROWS], delimiter="\t")
    path = saved(tmp_path, text.encode(encoding))
    with pytest.raises(cd.InputError, match="encoding="):
        cd.from_table(path, "user")
    assert contents(cd.from_table(path, "user", encoding=encoding)) == expected(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,2019,2021\na,1.5,2\nb,3,4\n", "header=True"),
        ("400,410,420\n0.1,0.2,0.3\n", "header=True"),
        ("u,v\na,1\nb,2\nTotal (all),3\n", "skip_footer=1"),
        ("u,v\na,1\nb,2\nTotal,3\nSource: a survey,\n", "skip_footer=2"),
        ("u,v\na,1\nSubtotal,1\nb,2\nSubtotal,2\n", "totals"),
        ("name,10,20\na,1,2\nb,3,4\n", "header=True"),
        ("name,0.1,0.2\na,1,2\nb,3,4\n", "header=True"),
        ("country,2020\nPeru,5\nChad,7\n", "header=True"),
        ("name,7\na,red\nb,blue\n", "header=True"),
        ("0\n1.5\n2.5\n", "header=True"),
        ("text\na;b\nc;d\n", "skip_rows=1 .*delimiter="),
        ("word,tag\nthe,DT\nword,tag\n", "again"),
        ("u,v\na,1\nb,2\n,3\n", "sum of the others.*skip_footer=1"),
        ("u;v;w\na;1,5;2\nb;2,5;3\nc;1;4\nAlle;5;9\n", "sum of the others"),
        ("u,v\na,-\nb,-\nc,2\n", r"missing=\['-'\]"),
        ("u,v\na,1 234\nb,12\n", "'1 234' in row 1"),
    ],
)
def test_what_only_looks_like_data_is_refused(tmp_path, text, message):
    with pytest.raises(cd.InputError, match=message):
        whole(saved(tmp_path, text))


@pytest.mark.parametrize("key", ["1.23457E+18", "1.234567890123457e+18"])
def test_an_id_that_a_spreadsheet_rounded_is_refused(tmp_path, key):
    with pytest.raises(cd.InputError, match=r"row 2 .*rounded"):
        cd.from_table(saved(tmp_path, f"u,v\na+b,1\n{key},2\n"), "u")


def test_totals_without_a_label_end_a_long_file(tmp_path):
    path = saved(tmp_path, "u,x\n" + "a,1.5\n" * 50_000 + ",75000\n")
    with pytest.raises(cd.InputError, match="skip_footer=1"):
        whole(path, memory_limit=SMALL)
    assert whole(path, memory_limit=SMALL, skip_footer=1)["x"].tolist() == [1.5] * 50_000


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize(
    ("header", "row", "last"),
    [
        ("", "1,A,0.5,2.5;", 2.5),
        ("", "1,A,0.5,2.5,;", 2.5),
        ("", "1 A 0.5 2.5;", 2.5),
        ("", "1;A;0.5;2.5,", 2.5),
        ("u,x\n", "1,2.5; ", 2.5),
        ("u,x,act;;\n", "1,2.5,walk;;", "walk"),
        ("n,code\n", "1,return;", "return;"),
    ],
)
def test_a_mark_that_ends_every_row_is_no_part_of_it(tmp_path, header, row, last, repeats):
    path = saved(tmp_path, header + f"{row}\r\n" * 2 * repeats)
    *_, column = whole(path, memory_limit=SMALL).values()
    assert plain(column) == [last] * 2 * repeats


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Host, Len, Rate, Len, Label", ["Host", "Len", "Rate", "Len.1", "Label"]),
        ("a,a,a.1,a,b", ["a", "a.2", "a.1", "a.3", "b"]),
    ],
)
def test_repeated_names_are_numbered_as_pandas_does(tmp_path, header, names):
    arrays = whole(saved(tmp_path, f"{header}\n1,2,3,4,5\n"))
    assert {name: column[0] for name, column in arrays.items()} == dict(
        zip(names, range(1, 6), strict=True)
    )


@pytest.mark.parametrize("repeats", [1, 20_000])
@pytest.mark.parametrize("word", ["mean", "total", "Sum", "average"])
def test_a_word_for_totals_beside_other_numbers_is_data(tmp_path, word, repeats):
    path = saved(tmp_path, "word,n\n" + "the,5\nof,9\n" * repeats + f"{word},3\ncat,1\n")
    assert plain(whole(path, memory_limit=SMALL)["word"][-3:]) == ["of", word, "cat"]


@pytest.mark.parametrize(
    "rows",
    [
        "a,5\nb,9\nmean,7\n",
        "a,1\nb,1\nc,2\nAverage,1.33\n",
        'a,900\nb,"1,300.5"\nTotal,"$2,200.50"\n',
        "a,1\nb,2\nNorth Total,3\nc,4\nSouth Total,4\nGrand Total,7\n",
        "a,1.5\n" * 50_000 + "Total for 2024,75000\nSource: a survey,\n",
    ],
    ids=lambda rows: repr(rows[-24:]),
)
def test_numbers_that_are_totals_are_refused(tmp_path, rows):
    with pytest.raises(cd.InputError, match=r"totals.*skip_footer="):
        whole(saved(tmp_path, f"u,n\n{rows}"), memory_limit=SMALL)


@pytest.mark.parametrize("names", ["10", "0.5", "20,10", "7,3,9", "2024,2023", "0.5,1,2"])
def test_numbers_beside_a_name_are_never_taken_for_data_silently(tmp_path, names):
    more = ",8" * names.count(",")
    path = saved(tmp_path, f"name,{names}\nann,1{more}\nbo,2{more}\n")
    with pytest.raises(cd.InputError, match="header=True or header=False"):
        whole(path)
    with pytest.raises(cd.InputError, match="header=True or header=False"):
        whole(path, column_names=["name", *"xyz"[: names.count(",") + 1]])
    assert cd.from_table(path, "name").client_ids == ["ann", "bo"]
