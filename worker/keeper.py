"""Process entry point of the embedded server's supervisor.

Run as `python -m perdure.worker.keeper TEMPORAL_EXECUTABLE` in the server's directory.
"""

import os
import sys
from pathlib import Path

from perdure.system.directories import protect_root
from perdure.worker.embedded.supervisor import ServerFiles, ServerSupervisor

if __name__ == "__main__":
    os.umask(0o077)
    protect_root(Path.cwd())
    ServerSupervisor(ServerFiles(Path.cwd()), sys.argv[1]).run()
