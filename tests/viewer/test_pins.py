"""Pins in a real browser: keeping them, undoing, and their table."""

import csv

import numpy as np
import pytest

import bandlift
from bandlift import Cube, Flag

AWKWARD_NAME = '=1,"</script><img src=x>" é;'


def test_pins_outlast_a_reload_and_travel_in_the_page_and_its_csv(show, visit, chart, tmp_path):
    reader = show(chart)
    for x in (3, 20, 40):
        reader.page.mouse.click(*reader.at(x, 14))
    reader.pin_rectangle((20, 20), (29, 25))
    reader.page.fill("[aria-label='Name of pin 2']", AWKWARD_NAME)
    pins = reader.pins()
    assert pins[1] == (AWKWARD_NAME, "x 20, y 14")
    assert len(pins) == 4
    reader.reload()
    assert reader.pins() == pins

    table = reader.save("#download", tmp_path / "pins.csv")
    saved = reader.save("#save", tmp_path / "copy.html")
    reader.page.evaluate("localStorage.clear()")
    copy = visit(saved)
    assert copy.pins() == pins
    assert "<img" not in (tmp_path / "copy.html").read_text(encoding="utf-8")
    for number in (1, 2, 3, 4):
        copy.page.click(f"[aria-label='Remove pin {number}']")
    copy.reload()
    assert copy.pins() == []
    assert copy.load(table) == "Pinned 4 from pins.csv."
    assert copy.pins() == pins


def test_pinning_renaming_and_removing_can_be_undone(show, chart):
    reader = show(chart)
    steps = [[]]
    for act in (
        lambda: reader.page.mouse.click(*reader.at(3, 4)),
        lambda: reader.page.mouse.click(*reader.at(9, 9)),
        lambda: reader.page.locator("input.name").first.press_sequentially("leaf"),
        lambda: reader.page.click("[aria-label='Remove pin 1']"),
    ):
        act()
        steps.append(reader.pins())
    for earlier in steps[-2::-1]:
        reader.press("Control+z")
        assert reader.pins() == earlier
    reader.press(*["Control+Shift+z"] * 3)
    assert reader.pins() == steps[3]


def test_undo_leaves_what_another_tab_did(show, chart):
    first, second = show(chart), show(chart, screen={"beside": True})

    def pin(reader, x, count):
        reader.page.mouse.click(*reader.at(x, 4))
        for each in (first, second):
            each.page.wait_for_selector(f"#readings li:nth-child({count + 1})")

    pin(first, 3, 1)
    pin(first, 13, 2)
    first.page.click("[aria-label='Remove pin 1']")
    second.page.wait_for_selector("[aria-label='Remove pin 1']", state="detached")
    pin(second, 23, 2)  # which takes the number 1
    second.page.fill("[aria-label='Name of pin 1']", "theirs")
    first.page.locator("input.name").last.evaluate("""(name) => new Promise(function poll(done) {
        name.value === "theirs" ? done() : setTimeout(poll, 10, done);
    })""")
    first.page.click("#undo")
    assert [place for _, place in first.pins()] == ["x 3, y 4", "x 13, y 4", "x 23, y 4"]
    assert sorted(first.page.locator(".number").all_inner_texts()) == ["1", "2", "3"]
    first.press("Control+z", "Control+z")
    assert first.pins() == [("theirs", "x 23, y 4")]
    first.press("Control+y")
    assert [name for name, _ in first.pins()] == ["Point 1", "theirs"]


def test_every_page_of_a_cube_has_its_pins(show):
    data = np.random.default_rng(2).random((101, 151, 60), dtype=np.float32)
    cube = Cube(data, np.arange(400, 700, 5))
    whole = show(cube)
    whole.page.mouse.click(*whole.at(21, 41))
    binned = show(cube, megabytes=0.5, names=["another name"], suggested=[(3, 3)])
    block = "mean of 2 \N{MULTIPLICATION SIGN} 2"
    assert binned.pins() == [("Point 1", f"x 20, y 40 · {block}")]
    binned.page.mouse.click(*binned.at(30, 5))
    assert show(cube).pins() == [("Point 1", "x 21, y 41"), ("Block 2", f"x 60, y 10 · {block}")]
    assert show(Cube(data[::-1], cube.wavelengths), megabytes=0.5).pins() == []


def test_a_pin_is_drawn_in_a_colour_like_its_own(show, chart):
    reader = show(chart)
    for place in [(25, 25), (15, 25), (5, 25), (25, 35)]:  # red, green, blue and grey
        reader.page.mouse.click(*reader.at(*place))
    read = "(all) => all.map((badge) => getComputedStyle(badge).backgroundColor.match(/\\d+/g))"
    *coloured, grey = np.array(reader.page.locator(".number").evaluate_all(read), int)
    assert np.argmax(coloured, axis=1).tolist() == [0, 1, 2]
    assert np.ptp(grey) < 20


def test_a_csv_holds_only_places_that_somebody_chose(show, chart):
    reader = show(chart)
    downloads = []
    reader.page.once("download", lambda download: downloads.append(download))
    reader.page.mouse.move(*reader.at(7, 7))
    reader.page.click("#download")
    assert "Pin a point or a rectangle first" in reader.text("#message")
    assert not downloads
    reader.page.locator(".viewport").press("ArrowLeft")
    assert {(row["label"], row["x"]) for row in reader.download()} == {("Cursor", "29")}


def test_the_cursor_does_not_stay_where_the_mouse_left(show, chart):
    reader = show(chart)
    button = reader.page.locator("[aria-label='Pin the cursor']")
    reader.page.mouse.move(*reader.at(59, 7))
    reader.page.hover("#download")
    assert reader.text(".place") == "x 30, y 20"
    assert not button.is_visible()
    reader.page.locator(".viewport").press("ArrowLeft")
    reader.page.mouse.move(*reader.at(59, 7))
    reader.page.hover("#download")
    button.click()
    assert reader.pins() == [("Point 1", "x 29, y 20")]


def test_loading_takes_a_spreadsheets_csv_and_names_what_it_cannot_use(show, chart, tmp_path):
    reader, path = show(chart), tmp_path / "t.csv"
    for content, message in [
        (b"", "needs the columns x and y"),
        (b"label,x,y\nok,1,1\nbad,2.5,1\n", "Row 3 needs whole numbers"),
        ("label,x,y\né,1,1\n".encode("cp1252"), "not UTF-8"),
        (b"x,y\n" + b"".join(b"%d,1\n" % x for x in range(300)), "over 200 regions"),
        (b"label,x,y,width,height\nfar,58,1,3,1", "not inside the picture: far"),
    ]:
        path.write_bytes(content)
        assert message in reader.load(path)
        assert reader.pins() == []
    path.write_bytes(
        '\ufeffMy spots, day 2\r\nName;X;Y;size\r\n"a;\nb";10;20;3\r\n;;;\r\n  \r\n'.encode()
    )
    reader.load(path)
    assert reader.pins() == [("a;b", "x 9, y 19 · mean of 3 \N{MULTIPLICATION SIGN} 3")]


@pytest.mark.parametrize("frames", [1, 3])
def test_the_csv_is_the_table_of_the_spectrum_command(run, show, chart, tmp_path, frames):
    chart.data[2, 2], chart.data[3, 3, 5] = np.nan, np.nan
    chart.flags[2, 2], chart.flags[6, 6] = Flag.NO_DATA, 0xFF & sum(Flag)
    for frame in range(frames):
        timing = {"frame": frame, "time": frame / 4} if frames > 1 else {}
        metadata = chart.metadata | timing | {"scale": "relative", "caveats": ["One.", "Two."]}
        cube = Cube(chart.data / (1 + frame), chart.wavelengths, chart.std, chart.flags, metadata)
        bandlift.write_cube(cube, tmp_path / "clip" / f"frame{frame}.hdr")
    source = tmp_path / "clip" / ("" if frames > 1 else "frame0.hdr")
    regions = ["--point", "40,15", "--rectangle", "1,1,14,8", "--name", "a", "--name", "@b"]
    run("spectrum", source, *regions, "--illuminant", "A", "-o", tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        wanted = list(csv.DictReader(file))

    reader = show(source)
    assert reader.load(tmp_path / "table.csv") == "Pinned 2 from table.csv."
    reader.page.select_option("#illuminant", "Tungsten (A)")
    rows = reader.download()
    assert list(rows[0]) == list(wanted[0])
    assert len(rows) == 5 * frames
    for row, other in zip(rows, wanted, strict=True):
        assert row.pop("source") == source.name  # a page that is sent on names no folders
        for column, cell in row.items():
            if cell and (column[0].isdigit() or column[0] == "t" or column[-1] == "*"):
                tolerance = 0.3 if column[-1] == "*" else 0.003
                assert float(cell) == pytest.approx(float(other[column]), abs=tolerance)
            else:
                assert cell == other[column]
