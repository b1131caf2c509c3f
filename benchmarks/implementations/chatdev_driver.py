"""A script for ChatDev's interpreter: reads `[graph_file, task]` JSON lines, writes outputs."""

import json
import sys
from contextlib import redirect_stdout
from uuid import uuid4


def main() -> None:
    result_stream = sys.stdout
    with redirect_stdout(sys.stderr):
        # Imported here to redirect import-time output; this interpreter may lack `lazy import`.
        from runtime.sdk import run_workflow

        for graph_file, task_text in map(json.loads, sys.stdin):
            result = run_workflow(graph_file, task_prompt=task_text, session_name=uuid4().hex)
            print(
                json.dumps(result.final_message.text_content()),
                file=result_stream,
                flush=True,
            )


if __name__ == "__main__":
    main()
