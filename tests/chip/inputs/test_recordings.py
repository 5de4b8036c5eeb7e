"""A recording's axes, units and files: stated once, stored, and kept to."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.lib.recfunctions import rename_fields
from PIL import Image

from recordings import latest_window
from sffl_chip.errors import UserError
from sffl_chip.images import read_images
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.framing import Framer
from sffl_snn.data import as_images, load_data, load_test

RNG = np.random.default_rng(0)
LABELS = np.arange(20) % 2


def recording():
    """400 events of a camera of 7×5, over 100,000 µs."""
    times = np.r_[0, np.sort(RNG.integers(100_000, size=398)), 99_999]
    x, y, p = (RNG.integers(side, size=400) for side in (7, 5, 2))
    return np.rec.fromarrays([x, y, times, p], names="x,y,t,p").view(np.ndarray)


def changed(events, **fields):
    columns = {key: events[key] for key in events.dtype.names} | fields
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def loaded(recordings, **options):
    return load_data((recordings, LABELS, recordings, LABELS), **options)


def streamed(chunks, taken):
    framer = Framer(taken, taken.shape[0])
    parts = [part for chunk in chunks for part in framer.feed(chunk)]
    return latest_window([*parts, *framer.finish()])


RECORDINGS = [recording() for _ in LABELS]
ONE, DATA = RECORDINGS[0], loaded(RECORDINGS)
TIMES = ONE["t"]
FRAMES = RNG.poisson(0.3, (20, 12, 2, 5, 7))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (changed(ONE, t=TIMES / 1e6), "naming the field t_s, t_ms"),
        (changed(ONE, t=TIMES // 1000), "naming the field t_s, t_ms"),
        (changed(ONE, t=TIMES // 1000)[::20], "naming the field t_s, t_ms"),
        (changed(ONE, t=TIMES * 1000), "naming the field t_s, t_ms"),
        (changed(ONE, t=(TIMES - 50_000).astype(np.uint32)), "wrap"),
        (changed(ONE, t=(TIMES + 1.7e15).astype(np.float32)), "int64 or float64"),
        (changed(ONE, x=ONE["x"] / 7, y=ONE["y"] / 5), "in pixels"),
        (ONE[["x", "t", "p"]], "no field y"),
        (ONE[["x", "y", "t"]], "no field p"),
        (changed(ONE, p=np.where(ONE["p"], "ON", "OFF")), "p is no number, such as 'O"),
    ],
    ids=range(10),
)
def test_events_that_contradict_the_training_data_are_refused(given, message):
    stored = InputFormat.unpack(DATA.format.pack())
    with pytest.raises(UserError, match=message):
        as_images(given, stored)
    with pytest.raises(UserError, match=message):
        streamed(np.array_split(given, 3), stored)
    with pytest.raises(UserError, match=message):
        load_test(([given] * 20, LABELS), stored, DATA.classes)


@pytest.mark.parametrize(
    ("name", "times"),
    [("t_s", TIMES / 1e6), ("Time (ms)", TIMES / 1e3), ("t_ns", TIMES * 1000), ("ts", TIMES)],
)
def test_a_named_unit_gives_the_same_frames(name, times):
    given = rename_fields(changed(ONE, t=times), {"t": name})
    assert np.array_equal(as_images(given, DATA.format)[0], DATA.train.images[0])
    assert np.array_equal(streamed(np.array_split(given, 9), DATA.format), DATA.train.images[0])


def test_the_unit_of_training_is_stored():
    seconds = [changed(each, t=each["t"] / 1e6) for each in RECORDINGS]
    data = loaded(seconds, time_unit="s", time_window=1 / 64)
    named = rename_fields(ONE, {"t": "t_us"})
    assert np.array_equal(as_images(named, data.format)[0], data.train.images[0])
    with pytest.raises(UserError, match="within 99,999 s"):
        streamed([ONE], data.format)


def test_a_stream_without_content_may_fall_silent_once_its_pace_is_shown_or_its_unit_named():
    from_first_event = replace(DATA.format, finds_content=False)
    later = changed(ONE, t=TIMES + 10**8)
    assert streamed([ONE, later], from_first_event).sum() == 800
    sparse = rename_fields(changed(ONE, t=TIMES * 1000), {"t": "t_us"})
    assert streamed([sparse], from_first_event).sum() == 400


@pytest.mark.parametrize("early", [10**5, 10**6, 10**9])
def test_an_early_stray_event_changes_no_frame(early):
    with_stray = np.concatenate([changed(ONE[:1], t=[-early]), ONE])
    assert np.array_equal(as_images(with_stray, DATA.format)[0], DATA.train.images[0])
    frames = streamed(np.array_split(with_stray, 7), DATA.format)
    assert np.array_equal(frames, DATA.train.images[0])


def test_a_stream_shows_one_window_of_each_content():
    framer = Framer(DATA.format, 8)
    chunks = [changed(RECORDINGS[n], t=RECORDINGS[n]["t"] + n * 10**8) for n in range(3)]
    parts = [part for chunk in chunks for part in framer.feed(chunk, until=chunk["t"][-1] + 10**6)]
    assert sum(part.anew for part in parts) == 3
    assert np.array_equal(
        np.concatenate([p.values[0] for p in parts]), np.vstack(DATA.train.images[:3])
    )


@pytest.mark.parametrize(
    "times",
    [
        np.r_[TIMES[:-1], 10**9],
        (TIMES - 50_000).astype(np.uint32),
        TIMES * 600,
        TIMES * 5,
    ],
    ids=["late stray", "wraps", "very long", "long"],
)
def test_one_mistimed_recording_is_named_and_changes_no_other(times, caplog):
    data = loaded([changed(ONE, t=times), *RECORDINGS[1:]])
    assert np.array_equal(data.train.images[1:], DATA.train.images[1:])
    assert "x_train (recording 0)" in caplog.text


def test_one_stray_coordinate_or_long_run_of_frames_does_not_set_the_shape(caplog):
    with pytest.raises(UserError, match=r"recording 0\) has an event at x = 65535"):
        loaded([changed(ONE, x=np.r_[65535, ONE["x"][1:]]), *RECORDINGS[1:]])
    data = loaded([FRAMES[0].repeat(50, 0), *FRAMES[1:]])
    assert np.array_equal(data.train.images[1:], FRAMES[1:])
    assert "(recording 0) makes 600 frames" in caplog.text


@pytest.mark.parametrize(
    ("frames", "axes", "stated"),
    [
        (FRAMES, (0, 2, 3, 4, 1), None),  # lava-dl's
        (FRAMES, (0, 3, 4, 2, 1), -1),  # Lava's
        (FRAMES, (1, 0, 2, 3, 4), 0),  # snnTorch's
        (FRAMES[:, :, :, 0], (0, 3, 2, 1), -1),  # touch: [taxel, polarity, time]
        (FRAMES[:, :, :, 0], (0, 3, 2, 1), 3),
        (FRAMES[:, :, 0, 0], (0, 2, 1), -1),
        (FRAMES[:, :, 0], (0, 2, 3, 1), -1),
    ],
)
def test_time_may_be_any_axis(frames, axes, stated):
    given = frames.transpose(axes)
    data = loaded(given, kind="events", time_axis=stated)
    assert data.shape[0] == 12
    assert np.array_equal(data.train.images.reshape(frames.shape), frames)
    one = given[:, 0] if stated == 0 else given[0]
    for images, count in (given, 20), (one, 1), (data.test, 20), (data.test.images[0], 1):
        assert np.array_equal(as_images(images, data.format), data.train.images[:count])
    chunks = np.array_split(one, 5, axis=0 if stated == 0 else -1)
    assert np.array_equal(streamed(chunks, data.format), data.train.images[0])


@pytest.mark.parametrize("shape", [(39, 2, 25), (78, 25), (7, 5, 2, 12), (2, 39, 25), (9, 1, 1, 8)])
def test_the_time_axis_is_asked_for_unless_the_lengths_show_it(shape):
    given = np.random.default_rng(0).poisson(0.3, (20, *shape))
    with pytest.raises(UserError, match=r"input\.time_axis"):
        loaded(given, kind="events")
    data = loaded([given[0, ..., :-3], *given[1:]], kind="events")
    assert data.shape[0] == shape[-1] and data.format.time_axis == -1


def test_frames_with_other_axes_than_in_training_are_refused():
    rows = FRAMES[:, :, :1, 0]
    with pytest.raises(UserError, match="Give its axes as in training"):
        as_images([rows[0].T], loaded(rows, time_axis=1).format)


def test_a_loaded_split_keeps_its_axes_for_a_network_whose_batches_have_time_first():
    network = loaded(FRAMES.swapaxes(0, 1), kind="events", time_axis=0)
    shorter = loaded(FRAMES[:, :9])
    images = as_images(shorter.test, network.format)
    assert np.array_equal(images[:, :9], FRAMES[:, :9]) and not images[:, 9:].any()


def test_a_time_window_merges_frames():
    data = loaded(FRAMES.transpose(0, 2, 3, 4, 1), time_window=5)
    sums = np.stack([FRAMES[:, start : start + 5].sum(1) for start in (0, 5, 10)], 1)
    assert np.array_equal(data.train.images, sums)
    chunks = np.array_split(FRAMES[0].transpose(1, 2, 3, 0), 4, axis=-1)
    assert np.array_equal(streamed(chunks, data.format), sums[0])
    assert np.array_equal(streamed(sums[0, :, None], data.format), sums[0])
    assert np.array_equal(as_images(data.test, data.format), sums)
    assert np.array_equal(load_test(data, data.format, data.classes).images, sums)


def test_data_in_frames_of_another_length_is_no_test():
    with pytest.raises(UserError, match="loaded in frames of 50000"):
        load_test(loaded(RECORDINGS, time_window=50_000), DATA.format, DATA.classes)


@pytest.mark.parametrize("stated", [None, 1])
def test_a_plain_table_is_refused_in_any_order(stated):
    tables = [
        np.random.default_rng(0).permutation(np.column_stack([each[k] for k in "xytp"]))
        for each in RECORDINGS
    ]
    with pytest.raises(UserError, match="If it lists events"):
        loaded(tables, kind="events", time_axis=stated)


def n_mnist(path, events):
    t, p = events["t"], events["p"]
    columns = events["x"], events["y"], p << 7 | t >> 16, t >> 8 & 255, t & 255
    np.column_stack(columns).astype(np.uint8).tofile(path)


def spreadsheet(path, events):
    table = pd.DataFrame(events).rename(columns={"t": "Timestamp [us]", "p": "Polarity"})
    table.to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n")


WRITERS = {
    "a.npy": np.save,
    "a.csv": lambda path, events: np.savetxt(path, events, "%d", ",", header="x,y,t,p"),
    "b.csv": spreadsheet,
    "a.txt": lambda path, events: np.savetxt(path, events, "%d", header="x y t p"),
    "a.bin": n_mnist,
}


@pytest.mark.parametrize("name", WRITERS)
def test_class_folders_of_event_files_with_a_preview(name, tmp_path):
    paths = [
        tmp_path / split / "ab"[number // 10] / f"{number:02}{name}"
        for split in ("train", "test")
        for number in range(20)
    ]
    for path, events in zip(paths, RECORDINGS * 2, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[name](path, events)
    for folder in (tmp_path, tmp_path / "train" / "a"):
        Image.new("L", (9, 9)).save(folder / "preview.png")
        (folder / "README.txt").write_text("Recorded indoors.")
    data = load_data(tmp_path)
    assert data.classes == ("a", "b") and np.array_equal(data.test.images, DATA.train.images)
    assert np.array_equal(read_images(paths[:2], data.format), DATA.train.images[:2])
    assert np.array_equal(streamed(paths[:1], data.format), DATA.train.images[0])
    paths[0].write_bytes(paths[0].read_bytes()[:1])
    with pytest.raises(UserError, match=f"00{name}"):
        as_images(paths[0], data.format)


def test_a_data_frame_is_a_recording():
    assert np.array_equal(as_images(pd.DataFrame(ONE), DATA.format), DATA.train.images[:1])


def test_labels_in_the_names_of_files_or_in_a_table(tmp_path):
    for number, events in enumerate(RECORDINGS):
        np.save(tmp_path / f"sample_{number:02}_label_{number % 2 + 10}.npy", events)
    with pytest.raises(UserError, match="label_pattern"):
        load_data(tmp_path)
    with pytest.raises(UserError, match=r"sample_00.* does not fit"):
        load_data(tmp_path, label_pattern="{label}-*")
    data = load_data(tmp_path, label_pattern="*_label_{label}")
    expected = load_data((RECORDINGS, LABELS + 10))
    assert data.classes == ("10", "11") and np.array_equal(data.test.images, expected.test.images)
    again = load_test(tmp_path, data.format, data.classes, seen=data.seen())
    assert np.array_equal(again.labels, expected.test.labels)
    rows = (f"{path.name},{path.stem[-2:]}\n" for path in tmp_path.glob("*.npy"))
    (tmp_path / "labels.csv").write_text("file,label\n" + "".join(rows))
    assert np.array_equal(load_data(tmp_path).test.labels, expected.test.labels)


def test_new_data_is_resized_with_lanczos_and_older_files_keep_their_filter():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8))
    taken = loaded([picture] * 20, size=(8, 8)).format
    older = InputFormat.unpack({"shape": [1, 1, 8, 8], "kind": "images", "format_1": False})
    assert older == replace(taken, resampling="bilinear", framing=None)
    for each, resampling in (taken, Image.Resampling.LANCZOS), (older, Image.Resampling.BILINEAR):
        assert np.array_equal(as_images(picture, each)[0, 0, 0], picture.resize((8, 8), resampling))
