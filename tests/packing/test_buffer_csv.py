import pytest

from tensorgauge.errors import InputError
from tensorgauge.packing import Buffer
from tensorgauge.packing.buffer_csv import is_buffer_csv, read_buffer_csv

HEADER = "id,lower,upper,size\n"
BUFFERS = [Buffer("a", 0, 3, 1048576), Buffer("é", 2, 5, 4096)]


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "buffers.csv"
    path.write_bytes(text.encode(encoding))
    return read_buffer_csv(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,0,3,1048576\né,2,5,4096",
        "ID;Lower;UPPER;Size\r\n\r\na;0;3;1.048.576\r\n;;;\r\né;2;5;4096,00\r\n",
        "size\tupper\tnote\tid\tlower\n1 048 576\t3\thi\ta\t0\n4096.0\t5\t\té\t2\n",
        'Buffers\n\n"id", "lower", "upper", "size"\na, 0, 3, "1,048,576"\né, 2, 5, "4,096",\n',
        "id|lower|upper|size|alignment|gaps\na|0|3|1048576||\né|2|5|4096|1\n",
    ],
)
def test_spellings_give_the_same_buffers(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == (BUFFERS, [])


def test_end_is_inclusive_as_in_minimalloc_and_says_so(tmp_path):
    buffers, warnings = read(tmp_path, "buffer_id,start,end,size\na,0,2,1048576\né,2,4,4096\n")
    assert buffers == BUFFERS
    assert "upper = end + 1" in warnings[0]


def test_given_offsets_are_ignored_with_a_warning(tmp_path):
    buffers, warnings = read(tmp_path, "id,lower,upper,size,alignment,offset\na,0,1,2,8,64\n")
    assert buffers == [Buffer("a", 0, 1, 2, 8)]
    assert "ignored" in warnings[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,0,1,1", "duplicate id 'a', first on line 2"),
        ("b,0,1,-1", "buffer 'b' has a negative size"),
        ("b,2,1,1", "buffer 'b' has an inverted lifetime"),
        ("b,0,1", "`size` is missing"),
        (",0,1,1", "`id` is missing"),
        ("b,0,1,1,024", "has 5 cells"),
        ("b,0,1,1.5", "`size` is '1.5', which is not a whole number"),
        ("b,0,1,1.05E+06", "`size` is .* not a whole number"),
        ("b,0,1,4.000", "`size` is '4.000', which may or may not be thousands"),
        ('"b,0,1,1', "a quote is never closed"),
    ],
)
def test_bad_row_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"buffers.csv: line 4: {message}"):
        read(tmp_path, f"{HEADER}a,0,1,1\n\n{row}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,lower,size\n", "no `upper` column"),
        ("id,lower,upper,size,Size\n", "two `size` columns"),
        ("name,age\n", "is not a CSV file with the columns"),
        ("id,lower,upper,size,alignment\na,0,1,1,0\n", "line 2: .* alignment of 0"),
        ("id,lower,upper,size,gaps\na,0,9,1,2-4\n", "line 2: gaps"),
    ],
)
def test_bad_columns_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_file_without_an_extension_is_told_by_its_header(tmp_path):
    (tmp_path / "list").write_text(HEADER)
    (tmp_path / "other").write_text('["id","lower","upper","size"]')
    assert is_buffer_csv(tmp_path / "list")
    assert not is_buffer_csv(tmp_path / "other")


@pytest.mark.parametrize("size", ['"4,000"', "4 000", "4000.000", '"4,000.00"', "4'000"])
def test_thousands_that_end_in_zeros(tmp_path, size):
    assert read(tmp_path, f"{HEADER}a,0,1,{size}")[0] == [Buffer("a", 0, 1, 4000)]


def test_row_of_totals_is_left_out_but_a_buffer_of_that_name_is_not(tmp_path):
    rows = f"{HEADER}a,0,3,1048576\né,2,5,4096\n"
    buffers, warnings = read(tmp_path, rows + "Total,2,8,1052672")
    assert (buffers, warnings) == (BUFFERS, ["line 4 adds up the others, so it is left out"])
    assert len(read(tmp_path, rows + "sum,4,6,1052672")[0]) == 3
