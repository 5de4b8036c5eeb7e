"""At the edges of what converts, a circuit gives the model's answer or refuses."""

import weakref

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import sffl_snn
from models import Model, assert_close, converted, leaky, own_outputs, spikes
from sffl_snn import UserError
from sffl_snn.conversion.comparison import distance
from sffl_snn.conversion.reading.linear import Affine, ancestors
from sffl_snn.conversion.watching.tape import Node, Sender, Tape


def ending_in(ending, still=False):
    """Its `ending` gets the potentials [step, input, 4]."""

    def forward(model, inputs):
        sffl_snn.reset(model)
        steps = [inputs] * 12 if still else inputs
        return ending(torch.stack([model.lif(model.fc(step))[1] for step in steps]))

    return Model(forward, fc=nn.Linear(8, 4), lif=snn.Leaky(0.9, 99.0, reset_mechanism="none"))


def swing(steps):
    return torch.cat([torch.full((steps, 1, 8), each) for each in (0.9, -0.9)])


def test_slowly_leaking_potentials_have_room_for_long_inputs():
    model = nn.Sequential(nn.Linear(8, 16), leaky(0.99))
    net = converted(model, torch.rand(25, 40, 8) * 2 - 1, time_axis=0)
    expected = own_outputs(model, swing(100), time_axis=0).sum()
    assert net(swing(100)).sum().item() == pytest.approx(float(expected), rel=0.02)


def with_a_gap(values):
    values[4] = 0
    return values


def clipped_through_a_view(values):
    values[..., 1:].relu_()
    return values


def scaled_behind_a_view(values):
    view = values[-1]
    values.mul_(1.1)
    return view


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda values: values.sum(0).clamp(-300, 300), "`clamp`, which is not linear"),
        (lambda values: 2 * values[-1].tanh(), "must come last"),
        (lambda values: 2 * values.amax(0), "must come last"),
        (with_a_gap, "mixes the steps"),
        (clipped_through_a_view, "`relu`, which is not linear"),
        (scaled_behind_a_view, "`mul` in place"),
    ],
)
def test_outputs_that_would_be_misread_are_refused(ending, message):
    with pytest.raises(UserError, match=message):
        converted(ending_in(ending), spikes(10, 20, 8), time_axis=0)


def changed_through_views(values):
    result = torch.zeros(values.shape[1:])
    result[:].copy_(values.mean(0))
    result[:, 0].mul_(1.5)
    result[:, 1] += values.mean(0)[:, 2]
    return result


@pytest.mark.parametrize("ending", [changed_through_views, lambda values: F.softmax(values[-1])])
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_views_and_an_implicit_axis_are_read_as_torch_does(ending):
    model, inputs = ending_in(ending), spikes(10, 20, 8)
    assert_close(converted(model, inputs, time_axis=0)(inputs), own_outputs(model, inputs), 0.03)


def test_lists_and_datasets_are_predicted_as_their_batch():
    net = converted(ending_in(lambda values: values[-1]), spikes(10, 20, 8), time_axis=0)
    inputs = spikes(5, 10, 8)
    expected = [(p.label, p.confidence) for p in net.predict(inputs.transpose(0, 1))]
    for given in (list(inputs), TensorDataset(inputs), TensorDataset(inputs, torch.zeros(5))):
        assert [(p.label, p.confidence) for p in net.predict(given)] == expected
    with pytest.raises(UserError, match="5000 steps; the limit is 4096"):
        net.predict(spikes(5000, 1, 8))


@pytest.mark.parametrize("first", [0, 4])
def test_a_mean_over_a_still_input_fixes_the_steps(first):
    model, inputs, lines = ending_in(lambda v: v[first:].mean(0), True), spikes(20, 8), []
    net = sffl_snn.load(sffl_snn.convert(model, inputs, show=lines.append))
    assert "fixed at 12" in lines[0]
    with pytest.raises(UserError, match="its own 12 steps"):
        net.with_settings(steps=24)(inputs)


def test_an_offset_of_one_feature_hides_no_difference():
    values, offset = torch.randn(20, 1, 4), torch.tensor([100, 0, 0, 0])
    assert distance(values + offset, values.relu() + offset) > 0.4


def test_each_input_is_judged_alone_and_a_stream_keeps_its_maximum():
    net = converted(ending_in(lambda values: values.amax(0)), torch.rand(10, 20, 8), time_axis=0)
    inputs, stream = torch.rand(10, 100, 8).numpy(), net.stream()
    stream.feed(inputs[:5])[:] = 100
    assert (stream.feed(inputs[5:]) == net(inputs)).all()
    inputs[:, 0] *= 5
    with pytest.raises(UserError, match="units of the examples"):
        net(inputs)


def test_values_are_freed_after_their_last_use():
    node, made, alive = Node((2, 3), sender=Sender(0), step=0), [], []

    def copied(values):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(result := values.clone()))
        return result

    for _ in range(20):
        node = Node((2, 3), copied, [node])
    Affine(node)
    assert max(alive) == 1


def test_a_recording_is_not_copied_at_each_step():
    with Tape() as tape:
        record = torch.zeros(50, 2, 3)
        for step in range(50):
            record[step] = tape.mark(torch.ones(2, 3), Sender(0), step)
    assert sum(each.shape == record.shape for each in ancestors(tape.nodes[record])) == 1


def test_a_sequential_needs_no_hidden_state_and_signed_counts_have_room():
    first, last = nn.Linear(8, 12), nn.Linear(12, 4)
    examples, inputs = (torch.randint(-n, n + 1, (10, 20, 8)).float() for n in (3, 6))
    net = converted(nn.Sequential(first, snn.Leaky(0.9), last), examples, time_axis=0)
    model = nn.Sequential(first, leaky(0.9), last)
    assert_close(net(inputs), own_outputs(model, inputs, time_axis=0))


def test_double_precision_as_the_default():
    torch.set_default_dtype(torch.float64)
    try:
        model, inputs = ending_in(lambda values: values), torch.rand(10, 20, 8)
        assert_close(converted(model, inputs, time_axis=0)(inputs), model(inputs).detach(), 0.03)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
