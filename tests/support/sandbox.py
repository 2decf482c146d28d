"""For tests that need the sandbox."""

from dwp_transports.runner.sandbox.bubblewrap import NoSandbox, try_out
from tests.support.tools import missing_peer


def need_bubblewrap():
    try:
        try_out(private_network=True)
    except NoSandbox as error:
        missing_peer(str(error))
