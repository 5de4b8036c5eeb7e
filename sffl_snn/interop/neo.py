"""Recordings as Neo objects, for Elephant and the other tools of electrophysiology."""

from itertools import product

import numpy as np
import xarray as xr

from sffl_chip.errors import UserError
from sffl_snn.interop.extras import needs_extra

with needs_extra("neo"):
    import neo
    import quantities as pq

MAX_TRAINS = 200_000  # each is a Python object
_WINDOW = "image", "trial"
_NEURON = "channel", "y", "x"


def to_neo(recording: xr.Dataset, *, step_ms: float = 1.0) -> neo.Block:
    """One segment for each image and trial, with a spike train for each neuron.

    The potentials, in thresholds, are the segment's one analog signal. Segments and neurons are
    annotated with the recording's coordinates, or with positions where it has none. A circuit has
    no time unit of its own: step t is placed at t · `step_ms`.
    """
    if not step_ms > 0:
        raise UserError(f"The length of a step is {step_ms} ms; it must be above 0.")
    axes = (*_WINDOW, *_NEURON, "step")
    traces = recording[[name for name in ("spikes", "potential") if name in recording]]
    traces = traces.expand_dims([axis for axis in axes if axis not in traces.dims])
    traces = traces.transpose(*axes)
    steps = traces["step"].values
    if (np.diff(steps) != 1).any():
        raise UserError("The recording skips steps, and so loses spikes. Select a range of steps.")
    trains = traces["spikes"].size // len(steps)
    if trains > MAX_TRAINS:
        raise UserError(
            f"The recording has {trains:,} spike trains; the limit for Neo is {MAX_TRAINS:,}. "
            "Select some neurons first, as in recording.isel(channel=[0, 1], y=[7], x=[7])."
        )
    windows = _labels(traces, _WINDOW)
    neurons = _labels(traces, _NEURON)
    arrays = {
        name: trace.values.reshape(len(windows), len(neurons), len(steps))
        for name, trace in traces.items()
    }
    times = steps * float(step_ms)
    start = times[0] * pq.ms
    stop = (steps[-1] + 1) * step_ms * pq.ms
    block = neo.Block(name=f"block {recording.attrs['block']}", block=recording.attrs["block"])
    for index, window in enumerate(windows):
        segment = neo.Segment(index=index, **window)
        segment.spiketrains = [
            neo.SpikeTrain(times[fired], stop, "ms", t_start=start, **neuron)
            for neuron, fired in zip(neurons, arrays["spikes"][index], strict=True)
        ]
        if "potential" in arrays:
            signal = neo.AnalogSignal(
                arrays["potential"][index].T.copy(),
                units=pq.dimensionless,
                t_start=start,
                sampling_period=step_ms * pq.ms,
                name="potential in thresholds",
                array_annotations={axis: [n[axis] for n in neurons] for axis in _NEURON},
            )
            segment.analogsignals.append(signal)
        block.segments.append(segment)
    return block


def _labels(traces: xr.Dataset, axes: tuple[str, ...]) -> list[dict]:
    """The coordinates of each element of `axes`, in C order."""
    values = product(*(traces[axis].values.tolist() for axis in axes))
    return [dict(zip(axes, value, strict=True)) for value in values]
