"""Fails the job when a rank vanishes without Python's shutdown, as by `os._exit(0)`.

MPICH's launcher would kill the other ranks and report success. Only a process that outlives the rank can object.
"""

import os
import subprocess

# Its input ends when the rank does. The pauses let the launcher end the job for a cause that it knows, and then pass
# the message on. The last line is the abort command of the launcher's protocol, PMI.
_SCRIPT = """
read dismissal && exit
sleep 0.2
echo "Glueball ends the job: $1" >&2
sleep 0.3
echo "cmd=abort exitcode=1"
"""


class Sentinel:
    """A shell that holds the rank's connection to the launcher. Launchers that give none notice by themselves."""

    def __init__(self, rank: int) -> None:
        self._shell = None
        if (descriptor := os.environ.get("PMI_FD", "")).isdigit():
            reason = (
                f"rank {rank} (process {os.getpid()} on {os.uname().nodename}) was killed, crashed or called os._exit"
            )
            command = ["/bin/sh", "-c", _SCRIPT, "glueball-sentinel", reason]
            self._shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=int(descriptor))

    def dismiss(self) -> None:
        shell, self._shell = self._shell, None
        if shell is not None:
            shell.communicate(b"\n")
