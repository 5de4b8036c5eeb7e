"""On inputs unlike the examples, a circuit gives the model's answer or refuses."""

import copy

import pytest
import snntorch as snn
import torch
from torch import nn

import sffl_snn
from models import Model, assert_close, converted, leaky, own_outputs, random_class, spikes
from sffl_snn import UserError


def unlike(examples):
    """Inputs [step, input, ...] of the examples' kind: spikes, or graded values."""
    fresh = examples.flip(0, 1)
    longer = torch.cat([fresh.roll(turn, 1) for turn in range(8)])
    burstier = longer * (torch.arange(len(longer)) % 24 < 6).view(-1, *[1] * (fresh.ndim - 1))
    if examples.equal(examples.round()):
        fainter = fresh * (torch.rand(fresh.shape) < 0.4)
        stronger = fresh.maximum(fresh.roll(1, 1)).maximum(fresh.roll(2, 1))
    else:
        fainter = fresh * 0.4
        stronger = (fresh * 3).clamp(max=1.2 * examples.max())
    return {
        "longer": longer,
        "shorter": fresh[:8],
        "fainter": fainter,
        "stronger": stronger,
        "burstier": burstier,
    }


@pytest.mark.parametrize("seed", range(20))
def test_random_models_agree_with_their_circuits_on_other_inputs(seed):
    model, examples = random_class(seed)
    net = converted(model, examples, time_axis=0)
    for kind, inputs in unlike(examples).items():
        found, expected = (v.sum(0) if v.ndim == 3 else v for v in (net(inputs), model(inputs)))
        spread = (expected - expected.median()).abs().mean()
        assert (found - expected).abs().mean() <= 0.25 * spread, kind
    if not examples.equal(examples.round()):
        with pytest.raises(UserError, match="where the circuit takes"):
            net(examples * 4)


def looping(forward, neuron=None):
    """`forward(run, x)` gets a function from steps of input to spikes [step, input, 24]."""

    def run_model(model, inputs):
        def run(steps):
            sffl_snn.reset(model)
            return torch.stack([model.lif(model.fc(step)) for step in steps])

        return forward(run, inputs)

    return Model(run_model, 2, fc=nn.Linear(20, 24), lif=neuron or leaky())


def stops_when_sure(run, x):
    for steps in (len(x) // 2, len(x)):
        if (counts := run(x[:steps]).sum(0)).max() > 1e6:
            break
    return counts


@pytest.mark.parametrize(
    ("forward", "escape"),
    [
        (lambda run, x: run(x / x.max().item()), "item"),
        (lambda run, x: run(x / 255 if float(x.max()) > 100 else x), "float"),
        (lambda run, x: run([step for step in x if step.any()]), "bool"),
        (lambda run, x: run(x * float(x.numpy().std() > 0)), "numpy"),
        (lambda run, x: run(x) * (not torch.equal(x[0], x[1])), "equal"),
        (stops_when_sure, "bool"),
    ],
)
def test_a_model_that_acts_on_values_in_python_is_refused_with_the_line(forward, escape):
    with pytest.raises(UserError, match=rf"`{escape}` in model .*line \d+ of test_later_inputs"):
        converted(looping(forward), spikes(10, 16, 20), time_axis=0)


def test_a_model_may_log_values_and_check_its_input():
    def forward(run, x):
        assert x.min() >= 0
        rates.append((fired := run(x)).mean().item())
        return fired.sum(0)

    rates = []
    model, longer = looping(forward), spikes(40, 16, 20)
    assert_close(converted(model, spikes(10, 16, 20), time_axis=0)(longer), model(longer))


@pytest.mark.parametrize(
    ("forward", "longest"),
    [
        (lambda run, x: run(x)[-50:].sum(0), 50),
        (lambda run, x: run(x[:100]).sum(0), 50),
        (lambda run, x: run(list(x)[:300]).sum(0), 50),
        (lambda run, x: run(x)[-3000:].sum(0), 3000),
        (lambda run, x: run(x[None][..., :900, :, :][0]).sum(0), 900),
    ],
)
def test_a_model_that_keeps_some_steps_limits_the_length(forward, longest):
    model, lines = looping(forward), []
    net = sffl_snn.load(sffl_snn.convert(model, spikes(50, 8, 20), time_axis=0, show=lines.append))
    assert f"at most {longest} steps" in lines[0]
    shorter = spikes(20, 8, 20)
    assert_close(net(shorter), model(shorter))
    stream = net.stream()
    stream.feed(spikes(longest, 1, 20))
    for run, steps in ((net, longest + 1), (net.predict, longest + 1), (stream.feed, 1)):
        with pytest.raises(UserError, match=f"at most {longest} steps"):
            run(spikes(steps, 1, 20))


def test_examples_of_the_wanted_length_mend_that():
    model, inputs = looping(lambda run, x: run(x)[-50:].sum(0)), spikes(120, 8, 20)
    assert_close(converted(model, spikes(120, 8, 20), time_axis=0)(inputs), model(inputs))


def test_a_model_that_scales_by_its_length_takes_no_other_and_neither_does_its_stream():
    net = converted(looping(lambda run, x: run(x * 10 / len(x))), spikes(10, 16, 20), time_axis=0)
    with pytest.raises(UserError, match=r"\[10 steps, input, 20\]"):
        net(spikes(6, 16, 20))
    stream = net.stream()
    stream.feed(spikes(6, 16, 20))
    with pytest.raises(UserError, match="runs for 10 steps"):
        stream.finish()


def test_a_model_that_scales_by_its_batch_is_refused():
    with pytest.raises(UserError, match="depend on the batch"):
        converted(looping(lambda run, x: run(x) / x.shape[1]), spikes(10, 16, 20), time_axis=0)


def test_a_softmax_along_time_is_called_but_not_streamed():
    model, inputs = looping(lambda run, x: run(x).softmax(0)), spikes(10, 16, 20)
    net = converted(model, inputs, time_axis=0)
    assert_close(net(inputs), model(inputs))
    with pytest.raises(UserError, match="cannot stream"):
        net.stream().feed(inputs[:5])


def clamps(model, x):
    model.lif.reset_mem()
    for step in x:
        fired, _ = model.lif(model.fc(step))
        model.lif.mem = model.lif.mem.clamp(-30, 30)
    return fired


def starts_high(model, x):
    mem = torch.full((x.shape[1], 24), 0.5)
    for step in x:
        fired, mem = model.lif(model.fc(step), mem)
    return fired


class Floored(snn.Leaky):
    """Its floor lies below any potential on the examples."""

    def _base_state_function(self, input_):
        return super()._base_state_function(input_).clamp(min=-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Model(clamps, fc=nn.Linear(20, 24), lif=snn.Leaky(0.9)), "changed between steps"),
        (lambda: Model(starts_high, fc=nn.Linear(20, 24), lif=snn.Leaky(0.9)), "away from rest"),
        (lambda: looping(lambda run, x: run(x), Floored(0.9, init_hidden=True)), "On stronger"),
    ],
)
def test_potentials_that_the_model_changes_are_refused(make, message):
    with pytest.raises(UserError, match=message):
        converted(make(), spikes(10, 16, 20), time_axis=0)


def test_one_shock_among_the_examples_leaves_room_for_larger_ones():
    """The model fires when the first channel passes 6 deviations."""
    model = nn.Sequential(nn.Linear(3, 2, bias=False), leaky(0.0, "zero"))
    model[0].weight.data = torch.tensor([[1 / 6, 0, 0], [0, 0.6, 0.6]])
    examples, inputs = torch.randn(100, 256, 3), torch.randn(100, 40, 3)
    examples[50, 7, 0] = 8
    inputs[20, :, 0] = torch.linspace(7, 18, 40)
    assert converted(model, examples, time_axis=0)(inputs)[:, :, 0].sum(0).eq(1).all()


def test_strong_inputs_that_come_in_bursts_do_no_worse_than_with_plain_rounding():
    model = nn.Sequential(nn.Linear(200, 20), leaky())
    model[0].weight.data.normal_(0, 0.1)[:, :3] = -8
    model[0].bias.data.fill_(0.15)  # so the neurons fire slowly between bursts
    x = torch.zeros(120, 128, 200)
    x[40:70, :, 3:] = (torch.rand(30, 128, 197) < 0.4 * torch.rand(1, 128, 197)).float()
    x[40:70:3, :, :3] = 1
    plain = copy.deepcopy(model)
    plain[0].weight.data = (plain[0].weight.data * 127 / 8).round() * 8 / 127
    true, rounded = (own_outputs(each, x[:, 64:], time_axis=0).sum(0) for each in (model, plain))
    found = converted(model, x[:, :64], time_axis=0, tolerance=9)(x[:, 64:]).sum(0)
    assert (found - true).abs().sum() <= (rounded - true).abs().sum() + 0.01 * true.sum()


def test_a_stream_refuses_the_one_value_that_a_call_refuses():
    net = converted(looping(lambda run, x: run(x)), torch.rand(20, 16, 20), time_axis=0)
    inputs = torch.rand(200, 2, 20)
    inputs[150, 1, 3] = 1.5
    stream = net.stream()
    stream.feed(inputs[:100])
    for run, given in ((net, inputs), (stream.feed, inputs[100:])):
        with pytest.raises(UserError, match=r"value 1.5, where the circuit takes 0 to 1.2"):
            run(given)


def integrators(neuron):
    """The first neuron gains what the second loses."""
    model = nn.Sequential(nn.Linear(1, 2, bias=False), neuron)
    model[0].weight.data = torch.tensor([[0.31], [-0.31]])
    return model, converted(model, torch.rand(25, 40, 1) * 2 - 1, time_axis=0)


@pytest.mark.parametrize("beta", [1.0, 0.999])
def test_neurons_without_a_leak_stream_until_a_saturated_one_would_fire_wrongly(beta):
    model, net = integrators(leaky(beta))
    steady = torch.full((3000, 1, 1), 0.9)
    expected = own_outputs(model, steady, time_axis=0).sum(0)
    stream = net.stream()
    found = sum(stream.feed(chunk).sum(0) for chunk in steady.split(500))
    assert found.ravel().tolist() == pytest.approx(expected.ravel().tolist(), rel=0.01)
    for _ in range(2):  # the second neuron lies deeper than the circuit can hold
        with pytest.raises(UserError, match=r"model.1 \(Leaky\) has outgrown"):
            stream.feed(-steady)
    for run in (net, net.predict):
        with pytest.raises(UserError, match="outgrown"):
            run(torch.cat([steady[:2000], -steady[:2000]]))


def test_neurons_without_a_leak_swing_for_ever_within_their_range(tmp_path):
    model, net = integrators(leaky(1.0))
    net.export(tmp_path / "circuit")
    swings = torch.tensor([0.9, -0.9]).repeat_interleave(100).repeat(30).view(-1, 1, 1)
    expected = own_outputs(model, swings, time_axis=0).sum()
    assert sffl_snn.load(tmp_path / "circuit")(swings).sum() == pytest.approx(expected, abs=2)


def test_a_current_without_a_leak_is_refused_before_it_wraps():
    model, net = integrators(snn.Synaptic(1.0, 0.5, init_hidden=True))
    assert net.circuit.layers[0].neurons.wraps
    brief = torch.full((12, 1, 1), 0.9)
    assert torch.equal(net(brief), own_outputs(model, brief, time_axis=0))
    with pytest.raises(UserError, match="outgrown"):
        net(torch.full((3000, 1, 1), 0.9))
