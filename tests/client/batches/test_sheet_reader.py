import openpyxl
import pytest
import xlwt

from perdure.client.batches.sheet_reader import MAX_ROWS, read_sheet
from perdure.errors import Invalid

EXPECTED_ROWS = [("007", "NA", (), {}), ("2", "Grüße, 你好;\nline two", ("a b.txt",), {"N": 1})]
TABLE = [
    ["id", "task", "attachments", "vars"],
    ["007", "NA"],
    [2, "Grüße, 你好;\nline two", '["a b.txt"]', '{"N": 1}'],
]
CSV = 'id|task|attachments|vars\n007|NA||\n2|"Grüße, 你好;\nline two"|a b.txt|"{""N"": 1}"\n'
JSONL = (
    '{"ID": "007", "task": "NA"}\n\n'
    '{"id": 2, "task": "Grüße, 你好;\\nline two", "attachments": ["a b.txt"], "vars": {"N": 1}}'
)


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(data=None, name="rows.csv", warn=pytest.fail):
        if data is not None:
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        rows = read_sheet(tmp_path / name, name, warn)
        return [(row.id, row.task, row.attachments, row.vars) for row in rows]

    return read_rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", ",;\t")
def test_csv_is_read_with_any_encoding_and_separator(read_rows, encoding, separator):
    csv_with_title = "Tasks, week 3\n\n" + CSV.replace("id|task", " ID | Task ") + "|||\n\n"
    for text in (CSV, CSV.rstrip(), CSV.replace("\n", "\r\n"), csv_with_title):
        assert read_rows(text.replace("|", separator).encode(encoding)) == EXPECTED_ROWS


def test_jsonl_is_read_and_numeric_ids_keep_their_text(read_rows):
    assert read_rows(JSONL.encode("utf-16"), "rows.jsonl") == EXPECTED_ROWS
    assert read_rows('{"id": 1.10, "task": "x"}', "rows.jsonl")[0][0] == "1.10"


def test_xlsx_cover_sheet_and_title_row_are_skipped(read_rows, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    worksheet = workbook.create_sheet()
    for row in (["Week 3"], [], *TABLE):
        worksheet.append(row)
    workbook.save(tmp_path / "rows.xlsx")
    assert read_rows(name="rows.xlsx") == EXPECTED_ROWS


def test_xls_is_read(read_rows, tmp_path):
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("rows")
    for row_index, row in enumerate(TABLE):
        for column_index, cell in enumerate(row):
            worksheet.write(row_index, column_index, cell)
    workbook.save(tmp_path / "rows.xls")
    assert read_rows(name="rows.xls") == EXPECTED_ROWS


def test_a_single_column_is_not_split(read_rows):
    assert [row[1] for row in read_rows('task\na, b; c\n"d, ""e"""\n')] == ["a, b; c", 'd, "e"']


def test_repeated_header_is_skipped_only_with_several_columns(read_rows):
    assert len(read_rows("id,task\n1,a\nid,task\n2,b")) == len(read_rows("task\ntask\nb")) == 2


def test_quoted_cell_with_column_names_is_not_a_header(read_rows):
    assert [row[1] for row in read_rows('task\na\n"List name, id, task"')] == [
        "a",
        "List name, id, task",
    ]


def test_unnamed_column_is_a_warning(read_rows):
    warnings = []
    assert read_rows("id,task,\n1,a, b\n2,c,", warn=warnings.append)[0][1] == "a"
    assert "ignoring ''" in warnings[0]


def test_unknown_column_is_a_warning(read_rows):
    warnings = []
    assert read_rows("task,var\nx,1", warn=warnings.append) == [(None, "x", (), {})]
    assert "ignoring 'var'" in warnings[0]


@pytest.mark.parametrize(
    ("name", "data", "expected_message"),
    [
        ("r.csv", "id,task\n1,a\n1,b", "r.csv:3: the id '1' is taken at r.csv:2"),
        ("r.csv", "id,task\n1,\n2,b\n3,", "remove it\nr.csv:4: the row has neither"),
        ("r.csv", "id,task\n1,a, b", "r.csv:2: more cells than the header"),
        ("r.csv", 'id,task\n1,"open\n2,b', "r.csv:2: a quote is out of place"),
        ("r.csv", "task,vars\na,{N: 1}", "r.csv:2: vars must be a JSON object"),
        ("r.csv", "task,attachments\na,[1]", "must be a path"),
        ("r.csv", "task,Task\na,b", "two columns are named 'task'"),
        ("r.csv", "prompt\nhello", "no header row names a column 'task'"),
        ("r.csv", "task\na\nList name, id, task\nb,c,d", "r.csv:1 and r.csv:3 both look like"),
        ("r.csv", "id,task\n2,a\n,b", "r.csv:3: the id '2' is taken at r.csv:2"),
        ("r.jsonl", '{"id": 1, "task": NaN}', "r.jsonl:1: the row has neither"),
        ("r.csv", "task\n", "has no rows"),
        ("r.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "r.csv:1: this is not text"),
        pytest.param("r.csv", "task\n" + "x\n" * (MAX_ROWS + 1), "over 10,000 rows", id="long"),
        ("r.jsonl", '{"task": "a"}\n[1]', "r.jsonl:2: each line must be one JSON object"),
        ("r.xlsx", "task\na", "cannot be read as an Excel file"),
        ("r.pdf", "", "is not a sheet"),
        ("gone.csv", None, "cannot read gone.csv"),
    ],
)
def test_invalid_sheet_is_rejected(read_rows, name, data, expected_message):
    with pytest.raises(Invalid) as exc_info:
        read_rows(data, name)
    assert expected_message in str(exc_info.value)
