"""Strikes a running function where a signal could."""

import sys


def at_moment(moment, event, function):
    """Runs `function`, and `event` at one of the moments at which Python looks for signals. Gives their number."""
    passed = 0

    def count(frame, kind, argument):
        nonlocal passed
        if kind in ("call", "c_return") and argument is not sys.setprofile:
            passed += 1
            if passed == moment:
                event()

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return passed
