"""A stdio MCP server that sends results the SDK rejects. argv[1] maps methods to results."""

import json
import sys


def build_response(request, results):
    method = request["method"]
    if method == "initialize":
        info = {"name": "scripted", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}
    elif method == "tools/call" and method not in results:
        result = {"content": [{"type": "text", "text": request["params"]["name"]}]}
    else:
        result = results.get(method)
    error = {"error": {"code": -32601, "message": "Method not found"}}
    outcome = error if result is None else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(build_response(request, json.loads(sys.argv[1])), flush=True)
