import gzip

import numpy as np
import pandas as pd
import pytest

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import UNLABELLED, load_data, load_test

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 16))
LABELS = np.arange(40) % 2
TABLE = pd.DataFrame(PIXELS).add_prefix("pixel")
TABLE.insert(0, "label", LABELS)
FRACTIONS = TABLE.assign(**TABLE.iloc[:, 1:] / 255)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)

SAVED = {
    "clean": CLEAN,
    "no header": "".join(ROWS),
    "BOM, no header": "\ufeff" + "".join(ROWS),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "empty rows": "\r\n" + CLEAN.replace("\n", "\r\n\r\n,,,\r\n"),
    "last comma": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " "),
    "title": "sep=;\nMy digits, 2024\n" + CLEAN.replace(",", ";"),
    "joined": HEADER + "".join(ROWS[:9]) + HEADER + "".join(ROWS[9:]),
    "decimal commas": FRACTIONS.to_csv(index=False, sep=";", decimal=","),
    "savetxt": "".join(",".join(f"{v:.18e}" for v in row) + "\n" for row in TABLE.to_numpy()),
    "index": TABLE.to_csv(),
    "numbered header": pd.DataFrame(TABLE.to_numpy()).to_csv(),
    "label last": pd.DataFrame(PIXELS).assign(Class=LABELS).to_csv(index=False),
    "own name": pd.DataFrame(PIXELS).assign(species=LABELS).to_csv(index=False),
    "sorted columns": TABLE.sort_index(axis=1).to_csv(index=False),
    "notes": TABLE.assign(file="a.png").to_csv(index=False),
}


def write(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(tmp_path, form):
    test = load_test(write(tmp_path, SAVED[form]), InputFormat((1, 1, 4, 4)), ("0", "1"))
    assert np.array_equal(test.images.reshape(40, 16), PIXELS)
    assert np.array_equal(test.labels, LABELS)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_named_and_missing_labels(tmp_path, encoding):
    table = TABLE.assign(label=[""] * 36 + ["café, noir", "NA"] * 2)
    text = table.to_csv(index=False, header=False)
    data = load_data(write(tmp_path, text.encode(encoding)))
    assert data.classes == ("NA", "café, noir")
    assert np.count_nonzero(data.train.labels == UNLABELLED) == 36


def test_a_folder_of_two_tables_and_a_size(tmp_path):
    write(tmp_path, "".join(ROWS[:30]), "digits_train.CSV")
    write(tmp_path, "".join(ROWS[30:]), "digits_test.csv")
    data = load_data(tmp_path, size=(2, 8))
    assert np.array_equal(data.test.images, PIXELS[30:].reshape(10, 1, 1, 2, 8))


@pytest.mark.parametrize(
    "options", [{"index": False}, {"index_label": "id"}, {"index": False, "header": False}]
)
def test_a_test_table_without_labels_is_left_out(tmp_path, options):
    write(tmp_path, CLEAN, "train.csv")
    write(tmp_path, TABLE.drop(columns="label").to_csv(**options), "test.csv")
    write(tmp_path, "ImageId,Label\n1,0\n", "sample_submission.csv")
    data = load_data(tmp_path)
    assert (len(data.train), len(data.test)) == (32, 8)


def test_colour_rows_in_either_order(tmp_path):
    grey = load_data("sample").train.images[:10, 0, 0]
    planes = np.stack([grey, grey // 2, grey // 3], axis=1)
    for images in (planes, planes.transpose(0, 2, 3, 1)):
        rows = np.column_stack([LABELS[:10], images.reshape(10, -1)])
        np.savetxt(tmp_path / "rgb.csv", rows, "%d", ",")
        test = load_test(tmp_path / "rgb.csv", InputFormat((1, 3, 28, 28)), ("0", "1"))
        assert np.array_equal(test.images[:, 0], planes)
    with pytest.raises(UserError, match="RGBRGB"):
        load_data((np.tile(PIXELS, 3)[:, np.random.default_rng(0).permutation(48)], LABELS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "no images"),
        (CLEAN + "1,2,3\n", "line 42, has 3 value.*17"),
        ("1,2,3\n" + "".join(ROWS), "line 1, has 3 value"),
        (TABLE.to_csv(index_label=False), "line 1, has 17 value"),
        (CLEAN + "1" + ",2" * 17, "line 42, has 18 value"),
        (CLEAN + "1,nan" + ",2" * 15, "line 42, has 'nan'"),
        (CLEAN + "1," + ",2" * 15, "line 42, has ''"),
        (CLEAN + "NA" + ",2" * 16, "line 42, has the label NA"),
        (TABLE.drop(columns="label").to_csv(), "column for the label"),
        (TABLE.assign(target=1).to_csv(), "'label', 'target'"),
        (TABLE.iloc[:, ::-1].to_csv(index=False, header=False), "labels in the last column"),
        ("".join(f"0,9,9,0,{n % 3}\n" for n in range(9)), "labels in the last column"),
        ("file,label\na.png,cat\nb.png,dog\n", "one for each pixel"),
        (gzip.compress(CLEAN.encode())[:99], "Cannot read"),
        (bytes(range(255)), "not text"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_broken_tables(tmp_path, content, message):
    with pytest.raises(UserError, match=f"(?=.*data.csv).*{message}"):
        load_data(write(tmp_path, content))


@pytest.mark.parametrize(
    ("labels", "last", "message"),
    [
        (["cat", "dog"], "Total", "line 11, is a summary"),
        (["cat", "dog"], "cat.", r"'cat' and 'cat\.'"),
        (["cat", "dog"], "ｃａｔ", "'cat' and 'ｃａｔ'"),
        (["0", "1"], "#DIV/0!", "line 11, .* all other labels are numbers"),
    ],
)
def test_a_stray_label_makes_no_class(tmp_path, labels, last, message):
    rows = [f"{label},{n},200,3,4\n" for n, label in enumerate([*labels * 5, last])]
    (tmp_path / "a.csv").write_text("".join(rows), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        load_data(tmp_path / "a.csv")


def test_whole_numbers_with_exponents_are_plain_labels(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{n % 2}E+00,{n},200,3,4\n" for n in range(10)))
    assert load_data(tmp_path / "a.csv").classes == ("0", "1")
