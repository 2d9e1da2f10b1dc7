from benchmarks.quality import drops

RECORDED = {"light": {"a": 40.0, "b": 42.0}, "heavy": {"a": 30.0, "b": 32.0}}


def test_a_mean_that_falls_is_named():
    assert drops(RECORDED, RECORDED | {"heavy": {"a": 30.0, "b": 31.9}}) == ["heavy fell from 31.00 to 30.95 dB"]


def test_clips_may_trade_places_and_devices_may_differ_a_little():
    assert drops(RECORDED, {"light": {"a": 42.0, "b": 40.0}, "heavy": {"a": 29.99, "b": 31.99}}) == []


def test_only_the_kinds_of_noise_that_were_measured_are_judged():
    assert drops(RECORDED, {"light": {"a": 39.0, "b": 42.0}}) == ["light fell from 41.00 to 40.50 dB"]
