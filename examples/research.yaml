# Reads each attached document in a unit of its own, then merges the notes in a tree.
#   perdure run examples/research.yaml --attach examples/documents \
#     --task "Should both beds get drip lines?"
vars:
  MODEL: gpt-6-luna

graph:
  id: research
  start: [Question]
  end: [Writer]
  nodes:
    - id: Question
      type: passthrough
      config: {}
    - id: Reader
      type: agent
      config:
        provider: openai
        name: ${MODEL}
        role: Note the facts in the document that bear on the question, each with the file's name.
    - id: Merger
      type: agent
      config:
        provider: openai
        name: ${MODEL}
        role: Merge these notes into one list. Keep every figure and the file that it came from.
    - id: Writer
      type: agent
      config:
        provider: openai
        name: ${MODEL}
        role: Answer the question from the notes alone, and cite the files.

  edges:
    - from: Question
      to: Reader
      dynamic:
        type: map
        split: {type: attachment}
    - from: Reader
      to: Merger
      dynamic:
        type: tree
        config: {group_size: 5}
    - from: Question
      to: Writer
      trigger: false
      process:  # the question without its files
        type: regex_extract
        config: {pattern: '\A.*?(?=\n\[\w+ attachment: |\Z)', dotall: true}
    - {from: Merger, to: Writer}
