"""A worker process: it does the tasks that arrive on a connection until its parent is gone."""

import os
import sys
import threading
from multiprocessing.connection import Connection


def main() -> None:
    connection, log = Connection(int(sys.argv[1])), int(sys.argv[2])
    threading.Thread(target=_follow_parent, daemon=True).start()
    # A plugin's prints reach the user, while the chatter of native libraries goes to the log.
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    try:
        while True:
            task = connection.recv()
            connection.send(("returned", task(lambda key: connection.send(("finished", key)))))
    except (EOFError, ConnectionError):
        os._exit(0)


def _follow_parent() -> None:
    os.read(0, 1)  # returns when the parent's end closes, however it died
    os._exit(1)


if __name__ == "__main__":
    main()
