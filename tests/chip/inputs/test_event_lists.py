"""An event list gives the events that were written, or a message that names the cause."""

import pytest

from sffl_chip.errors import UserError
from sffl_chip.inputs import events
from sffl_chip.inputs.files import load_recording

ROWS = [(n % 7, n % 5, 750 * n, n % 2) for n in range(400)]  # x, y, t in µs, p


def body(delimiter=",", time=str, end="\n", polarity=str):
    cells = ((str(x), str(y), time(t), polarity(p)) for x, y, t, p in ROWS)
    return "".join(delimiter.join(row) + end for row in cells)


def grouped(mark, start=0):
    return lambda time: f"{start + time:,}".replace(",", mark)


@pytest.fixture
def read(tmp_path):
    def rows(content):
        path = tmp_path / "events.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = load_recording(path)
        x, y, t, p = (events.field(found, key, "") for key in "xytp")
        return list(zip(x, y, events.in_unit(t, events.named_unit(found), "us"), p, strict=True))

    return rows


CLEAN = "x,y,t,p\n" + body()
SAVED = {
    "clean": CLEAN,
    "comments": "# DVS128\n% t and x are whole numbers\nx,y,t,p\n# start\n" + body() + "# end\n",
    "a header in a comment": "# on the bench\n# x y t p\n# t in µs, x in pixels\n" + body(" "),
    "savetxt with another delimiter": "# x y t p\n" + body(),
    "Excel's sep= line": "sep=;\r\nx;y;t;p\r\n" + body(";", end="\r\n"),
    "a title": "Recording 3,,,\n2024,,,\n,,,\n" + CLEAN + ",,,\n\n",
    "a comma after each row": "x,y,t,p\n" + body(end=",\n"),
    "a comma after each line": CLEAN.replace("\n", ",\n"),
    "joined": CLEAN.replace("\n0,0,26250,", "\nx,y,t,p\n0,0,26250,"),
    "quotes": '"x","y","t","p"\n"' + body('","', end='"\n"')[:-1],
    "columns of spaces": "  x   y  time (us)  p\n  " + body("   ", end="\n  "),
    "R's row numbers": '"x" "y" "t" "p"\n'
    + "".join(f'"{n}" {row}\n' for n, row in enumerate(body(" ").splitlines(), 1)),
    "truth values": "x,y,t,p\n" + body(polarity=lambda p: str(bool(p))),
    "the micro sign": "x,y,time (µs),p\n" + body(),
    "the Greek mu": "x,y,Time [μs],p\n" + body(),
    "Windows-1252": ("x,y,time (µs),p\n" + body()).encode("cp1252"),
    "UTF-16": ("x\ty\ttime (µs)\tp\n" + body("\t")).encode("utf-16"),
    "a unit in words": "x,y,time/seconds,p\n" + body(time=lambda t: str(t / 1e6)),
    "three decimals": "x;y;t_ms;p\n" + body(";", lambda t: f"{t / 1e3:.3f}"),
    "decimal commas": "x;y;t_s;p\n" + body(";", lambda t: f"{t / 1e6:.6f}".replace(".", ",")),
    "exponents": "x,y,t,p\n" + body(time=lambda t: f"{t:.5E}"),
}


@pytest.mark.parametrize("form", SAVED)
def test_lists_as_people_save_them(read, form):
    assert read(SAVED[form]) == ROWS


def test_a_header_alone_is_an_empty_recording(read):
    assert read("x,y,t,p\n") == []


BROKEN = {
    "no header": (body(), "no header that names the columns t and x"),
    "a word": (CLEAN + "1,2,soon,1\n", "line 402, has 'soon' where a number for t"),
    "a spreadsheet's error": (CLEAN + "#DIV/0!,2,9,1\n", "line 402, has '#DIV/0!' where"),
    "a short row": (CLEAN + "1,2,300000\n", "line 402, has nothing where a number for p"),
    "a long row": (CLEAN + "1,2,300,000,1\n", "line 402, has 5 values"),
    "a column without a name": ("x,y,t,p\n" + body(end=",9\n"), "line 2, has 5 values"),
    "a time of day": ("x,y,t,p\n" + body(time=lambda t: f"00:00.{t // 10**5}"), "'00:00.0'"),
    "Unix time in six digits": (
        "x;y;t_us;p\n" + body(";", lambda t: f"{1.7e15 + t:.5E}"),
        r"only 1 distinct time.*1\.70000E\+15",
    ),
    "a day's clock in six digits": (
        "x;y;t_us;p\n" + body(";", lambda t: f"{8.123e10 + t:.5E}".replace(".", ",")),
        "only 4 distinct time",
    ),
    "Unix time without its decimals": (
        "x,y,t_s,p\n" + body(time=lambda t: f"{1.7e9 + 0.3 + t / 1e6:.0f}"),
        "only 2 distinct time",
    ),
    "points between thousands": ("x;y;t_ms;p\n" + body(";", grouped(".")), "1.500, whose mark"),
    "a point in every time": ("x;y;t_us;p\n" + body(";", grouped(".", 5000)), "5.000, whose mark"),
    "commas between thousands": ("x;y;t;p\n" + body(";", grouped(",", 10**6)), "1,000,000, whose"),
}


@pytest.mark.parametrize("form", BROKEN)
def test_broken_lists_name_their_cause(read, form):
    content, message = BROKEN[form]
    with pytest.raises(UserError, match=f"events.csv.*{message}"):
        read(content)
