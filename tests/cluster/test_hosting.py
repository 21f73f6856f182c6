import signal

import pytest

from shotmill import ShotmillError
from shotmill.cluster.certificates import make_certificates
from shotmill.cluster.hosting import _signals_deferred


def test_a_deferred_signal_is_not_lost_if_the_start_fails(request):
    # A shell's background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def start():
        with _signals_deferred():
            signal.raise_signal(signal.SIGINT)
            raise RuntimeError("the workers died")

    with pytest.raises(KeyboardInterrupt):
        start()


@pytest.mark.parametrize("name", ["cluster.crt", "cluster.key"])
def test_neither_a_key_nor_a_certificate_is_replaced(tmp_path, name):
    (tmp_path / name).write_text("in use")
    with pytest.raises(ShotmillError, match=f"{name} exists"):
        make_certificates(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["in use"]
