"""Send the alert on stdin to the Apprise URL in $DWPD_ALERT_URL.

This is a process of its own, so that a service that hangs can be given up on, and so that nothing that
Apprise logs or raises, which may quote the URL, reaches the daemon's log.
"""

import json
import os
import sys

UNKNOWN_URL = 3


def main() -> int:
    import apprise

    alert, service = json.load(sys.stdin), apprise.Apprise()
    if not service.add(os.environ["DWPD_ALERT_URL"]):
        return UNKNOWN_URL
    kind = apprise.NotifyType.SUCCESS if alert["kind"] == "plan_finished" else apprise.NotifyType.WARNING
    sent = service.notify(
        title=alert["title"], body=alert["body"], notify_type=kind, body_format=apprise.NotifyFormat.TEXT
    )
    return 0 if sent else 1


if __name__ == "__main__":
    sys.exit(main())
