"""Graph definitions shared by the loader tests."""

MINIMAL_YAML = """\
version: 1.0
graph:
  start: 1
  nodes:
    - id: 1
      type: literal
      config: {content: café 你好}
    - id: NO
      type: passthrough
      config: {}
  edges:
    - from: 1
      to: NO
      condition: {type: keyword, config: {any: [NO, 007, 1.50, 2024-01-01]}}
"""


def build_file_subgraph(path, id="Sub"):
    return {"id": id, "type": "subgraph", "config": {"type": "file", "config": {"path": path}}}
