"""Recordings as users have them."""

import numpy as np
import pytest
from tonic.transforms import ToFrame

from sffl_chip.errors import UserError
from sffl_snn.data import as_images, load_data
from sffl_snn.data.sensors import cochlea, event_camera

CAMERA = [("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)]
LABELS = np.arange(6) % 2


def recording(seed=0, duration=1000, sensor=(7, 5, 2), size=300):
    rng, events = np.random.default_rng(seed), np.zeros(size, CAMERA)
    for key, side in zip("xyp", sensor, strict=True):
        events[key] = rng.integers(side, size=size)
    events["t"] = 5000 + np.sort(rng.integers(duration, size=size))
    events["t"][[0, -1]] = 5000, 5000 + duration - 1
    return events


RECORDINGS = [recording(seed) for seed in range(6)]


def loaded(recordings, **options):
    return load_data((recordings, LABELS, recordings, LABELS), **options)


class Tonic:
    """A data set as Tonic's are made."""

    sensor_size, transform = (9, 6, 2), None

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return RECORDINGS[index], LABELS[index]


def test_raw_events_give_tonics_frames():
    to_frame = ToFrame(Tonic.sensor_size, time_window=130, include_incomplete=True)
    data = load_data((Tonic(), Tonic()), time_window=130)
    np.testing.assert_array_equal(data.train.images, [to_frame(each) for each in RECORDINGS])
    empty = to_frame(RECORDINGS[0][:0])  # Tonic swaps its axes
    frames = loaded([*map(to_frame, RECORDINGS[:5]), empty], kind="events")
    np.testing.assert_array_equal(frames.train.images[:5], data.train.images[:5])
    assert not frames.train.images[5].any()


def test_events_are_counted_from_the_first_one():
    events = np.array([(1, 0, 70, 1), (1, 0, 79, 1), (0, 1, 80, 0), (2, 1, 95, 0)], CAMERA)
    images = loaded([events] * 6, time_window=10).train.images
    assert images.shape == (6, 3, 2, 2, 3)
    assert np.argwhere(images[0]).tolist() == [[0, 1, 0, 1], [1, 0, 1, 0], [2, 0, 1, 2]]
    assert images[0].max() == 2


def test_order_origin_units_and_signs_change_nothing():
    data = loaded(RECORDINGS)
    assert data.shape == (8, 2, 5, 7) and data.format.time_window == 125
    other = RECORDINGS[0].astype([("x", "u1"), ("y", "u1"), ("t", "u8"), ("p", "i1")])
    other["t"] += 1_700_000_000_000_000_000
    other["p"] = 2 * other["p"] - 1
    shuffled = np.random.default_rng(0).permutation(other)
    np.testing.assert_array_equal(as_images(shuffled, data.format), data.train.images[:1])
    seconds = [each.astype([*CAMERA[:2], ("t", float), CAMERA[3]]) for each in RECORDINGS]
    for each in seconds:
        each["t"] /= 2**20
    in_seconds = loaded(seconds, time_window=125 / 2**20)
    np.testing.assert_array_equal(in_seconds.train.images, data.train.images)


def test_short_and_empty_recordings_end_in_silence_and_long_ones_are_reported(caplog):
    data = loaded([recording(duration=200), RECORDINGS[0][:0], *RECORDINGS[2:]])
    assert data.train.images.sum((2, 3, 4)).astype(bool).sum(1).tolist() == [2, 0, 8, 8, 8, 8]
    assert not caplog.text
    as_images(recording(duration=3000), data.format)
    assert "longer than the window of 8 frames, and is cut there. In all, 1 " in caplog.text


def test_shrinking_keeps_every_event_as_it_does_for_frames():
    small = loaded(RECORDINGS, size=(2, 3))
    assert small.train.images.sum() == 6 * 300
    frames = loaded(RECORDINGS).train.images
    np.testing.assert_array_equal(as_images(frames, small.format), small.train.images)
    assert load_data(loaded(RECORDINGS), size=(2, 3)).format == small.format


def test_a_cochlea_is_a_row_of_bands_as_events_and_as_frames():
    fields = [("t", int), ("x", int), ("p", int)]  # as SHD has them, with p = 1
    events = np.array([(0, 0, 1), (3, 10, 1), (5, 11, 1), (9, 699, 1)], fields)
    data = loaded([events] * 6, time_window=5)
    assert data.shape == (2, 1, 1, 64) and data.format.sensor == (1, 1, 700)
    assert data.train.images[0, :, 0, 0, [0, 1, 63]].tolist() == [[2, 0], [0, 1], [0, 1]]
    frames = np.zeros((2, 1, 700), np.int16)
    frames[events["t"] // 5, 0, events["x"]] = 1
    np.testing.assert_array_equal(loaded([frames] * 6, time_axis=1).train.images, data.train.images)
    np.testing.assert_array_equal(as_images(frames, data.format), data.train.images[:1])
    unordered = loaded([events] * 6, time_window=5, ordered=False)
    np.testing.assert_array_equal(unordered.train.images[0, :, :, 0, 0], frames[:, 0])
    np.testing.assert_array_equal(as_images(frames, unordered.format), unordered.train.images[:1])


@pytest.mark.parametrize(("ordered", "shape"), [(None, (9, 90, 1, 1)), (True, (9, 1, 1, 90))])
def test_steps_by_neurons_of_unequal_lengths(ordered, shape):
    spikes = np.random.default_rng(0).random((6, 9, 90)) < 0.1
    spikes[1, 4:] = spikes[2] = 0
    data = loaded(
        [spikes[0], spikes[1, :4], spikes[2, :0], *spikes[3:]], kind="events", ordered=ordered
    )
    assert data.shape == shape
    np.testing.assert_array_equal(data.train.images.reshape(spikes.shape), spikes)
    for given, count in (spikes, 6), (spikes[0], 1), (data.train.images[0], 1):
        np.testing.assert_array_equal(as_images(given, data.format), data.train.images[:count])


def test_class_folders_of_npy_files(tmp_path):
    for split in ("train", "test"):
        for number, events in enumerate(RECORDINGS):
            folder = tmp_path / split / "ab"[number // 3]
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number}.npy", events)
    data = load_data(tmp_path)
    assert data.classes == ("a", "b") and data.test.labels.tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_array_equal(data.train.images, loaded(RECORDINGS).train.images)
    path = tmp_path / "test" / "b" / "5.npy"
    np.testing.assert_array_equal(as_images(path, data.format)[0], data.test.images[5])
    np.save(path, changed("y", -1))
    with pytest.raises(UserError, match=r"5\.npy has an event at y = -1"):
        load_data(tmp_path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=r"5\.npy is not a whole"):
        load_data(tmp_path)


def test_npy_files_of_plain_numbers_are_recordings_only_when_that_is_stated(tmp_path):
    for number, array in enumerate(np.random.default_rng(0).integers(4, size=(6, 8, 8))):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.save(tmp_path / "ab"[number % 2] / f"{number}.npy", array)
    for kind in (None, "images"):
        with pytest.raises(UserError, match="If they count events, say so"):
            load_data(tmp_path, kind=kind)
    assert load_data(tmp_path, kind="events", time_axis=1).shape == (8, 8, 1, 1)


def test_a_table_of_events_is_not_taken_for_steps_by_neurons():
    tables = [np.column_stack([each[key] for key in "xytp"]) for each in RECORDINGS]
    for given in (tables, [each.T for each in tables]):
        with pytest.raises(UserError, match="If it lists events"):
            loaded(given, kind="events")
    named = [np.rec.fromarrays(events.T, names="x,y,t,p") for events in tables]
    np.testing.assert_array_equal(loaded(named).train.images, loaded(RECORDINGS).train.images)


def changed(key, value, dtype=np.int64):
    events = RECORDINGS[0].astype([(name, dtype) for name in "xytp"])
    events[key][7] = value
    return events


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (
            changed("x", 7),
            {"sensor_size": (7, 5, 2)},
            r"x_train \(recording 5\) has an event at x = 7, off the",
        ),
        (changed("y", -1), {}, "y = -1, off the sensor"),
        (changed("p", 2), {"sensor_size": (7, 5, 2)}, "polarities 0, 1, 2, but the sensor has 2"),
        (changed("t", np.nan, float), {}, "whose t is missing, NaN"),
        (RECORDINGS[0][["x", "y"]], {}, "with the fields t and x"),
        (RECORDINGS[0].astype([*CAMERA[:3], ("sign", bool)]), {}, "'sign', but no field p"),
        (np.ones((3, 2, 5, 7)), {}, "both raw events and frames"),
        (RECORDINGS[0], {"time_window": 0.001}, "in the units of the timestamps"),
        (RECORDINGS[0], {"time_window": 0}, "time_window cannot be 0: it should be greater than 0"),
        (RECORDINGS[0], {"kind": "images"}, "Raw events need --kind events"),
    ],
)
def test_wrong_recordings_are_named(last, options, message):
    with pytest.raises(UserError, match=message):
        loaded([*RECORDINGS[:5], last], **options)


def with_polarities(*codes):
    events = RECORDINGS[0].astype([*CAMERA[:3], ("p", np.array(codes).dtype)])
    events["p"] = np.resize(codes, len(events))
    return events


@pytest.mark.parametrize(
    ("codes", "channels"),
    [((0, 0, 1), [200, 100]), ((-1.0, 1.0, 1.0), [100, 200]), ((0, 1, 2), [100, 100, 100])],
)
def test_each_polarity_has_its_channel(codes, channels):
    images = loaded([with_polarities(*codes)] * 6).train.images
    assert images[0].sum((0, 2, 3)).tolist() == channels


@pytest.mark.parametrize("codes", [(-1, 0, 1), (-1, 0), (0, 255), (1, 255), (-0.5, 0.5), (0, 0.5)])
def test_polarities_that_name_no_channels_are_listed(codes):
    events = with_polarities(*codes)
    message = "has the polarities " + ", ".join(map(str, codes))
    with pytest.raises(UserError, match=message):
        loaded([events] * 6)
    with pytest.raises(UserError, match=message):
        as_images(events, loaded(RECORDINGS).format)


def test_options_that_cannot_apply_are_refused():
    with pytest.raises(UserError, match="has no events"):
        loaded([RECORDINGS[0][:0]] * 6)
    with pytest.raises(UserError, match="whole number of frames"):
        loaded(np.ones((6, 3, 2, 5, 7)), time_window=0.5)
    with pytest.raises(UserError, match="loaded with another time_window"):
        load_data(loaded(RECORDINGS), time_window=10)


def test_the_camera_fires_once_for_each_step_of_contrast():
    image = np.zeros((1, 5), np.uint8)
    image[0, 1] = 255
    events = event_camera(image, [(0, 0), (0, 1)], duration=0.1, contrast=0.22)
    assert sorted(events[["x", "p"]].tolist()) == [(1, 0)] * 4 + [(2, 1)] * 4
    assert events["t"][events["p"] == 1].tolist() == [25_000, 45_000, 70_000, 90_000]


def test_the_cochlea_fires_at_a_tones_band_at_its_peak_rate():
    def spikes(hertz):
        return np.bincount(cochlea(np.sin(np.arange(8000) * hertz * np.pi / 4000), 8000)["x"])

    assert spikes(300).argmax() < spikes(1000).argmax() < spikes(3000).argmax()
    assert spikes(1000).max() == pytest.approx(320 * (1 - 0.02), abs=1)  # a spectrum takes 25 ms
    assert not len(cochlea(np.zeros(100), 8000))
