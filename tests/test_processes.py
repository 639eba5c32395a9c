import signal

import pytest

from harness.processes import interrupt_on_termination


@pytest.fixture
def set_sighup_handler():
    original_handler = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, original_handler)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_interrupts_and_its_handler_is_restored(set_sighup_handler, signal_number):
    set_sighup_handler(signal.SIG_DFL)
    handler = signal.getsignal(signal_number)
    with pytest.raises(KeyboardInterrupt), interrupt_on_termination():
        signal.raise_signal(signal_number)
    assert signal.getsignal(signal_number) is handler


def test_sighup_stays_ignored_under_nohup(set_sighup_handler):
    set_sighup_handler(signal.SIG_IGN)
    with interrupt_on_termination():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
