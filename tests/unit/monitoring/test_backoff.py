from jaxcount.monitoring.backoff import Backoff


def test_delays_double_up_to_the_limit():
    backoff = Backoff(max_seconds=3)
    for upper_bound in (0.5, 1, 2, 3, 3):
        assert upper_bound / 2 <= backoff.get_next_delay() <= upper_bound


def test_reset_restores_the_initial_delay_after_any_number_of_failures():
    backoff = Backoff(max_seconds=30)
    for _ in range(2000):
        backoff.get_next_delay()
    backoff.reset()
    assert backoff.get_next_delay() <= 0.5
