import itertools

from shotmill import Timing
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import measure


class ScriptedClock:
    """Reads whatever the function returns."""

    def first(self, function):
        return Sample(*[function()] * 3), None

    def warm(self, function, flush_l2):
        return self.first(function)[0]


def test_cases_take_turns_in_changing_order_until_they_are_steady():
    calls = []

    def case(name, times):
        def run():
            calls.append(name)
            return next(times)

        return lambda: run

    steady = [case(name, itertools.chain([99], itertools.repeat(1))) for name in "abc"]
    timing = Timing(max_samples=40, max_seconds=60)
    results = measure([*steady, case("noisy", itertools.count(1))], timing, ScriptedClock())

    assert [len(each.samples) for each in results] == [10, 10, 10, 40]
    assert (results[0].first.device, set(results[0].times)) == (99, {1})
    rounds = [tuple(calls[start : start + 4]) for start in range(0, 44, 4)]
    assert all(len(set(each)) == 4 for each in rounds)
    assert len(set(rounds)) > 5
