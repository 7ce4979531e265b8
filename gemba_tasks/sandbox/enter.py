"""The first program inside bubblewrap:  enter.py CHANNEL PORTS COMMAND...

It listens on those ports of the sandbox's own loopback, hands the sockets out to Gemba's proxy
through the descriptor CHANNEL, and becomes the command. It runs without Gemba on its path.
"""

import os
import signal
import sys


def _hand_out(channel: int, ports: list[int]) -> None:
    import socket

    listeners = [socket.create_server(("127.0.0.1", port), backlog=512) for port in ports]
    with socket.socket(fileno=channel) as outside:
        socket.send_fds(outside, [b"."], [each.fileno() for each in listeners])


def main() -> None:
    channel, ports, *command = sys.argv[1:]
    if ports:
        _hand_out(int(channel), [int(port) for port in ports.split(",")])
    # Bubblewrap ignores the first two so that Ctrl-C passes it by. Python ignores the others.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    main()
