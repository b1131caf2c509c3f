# A writer and a critic work on a text, then a person approves it or sends it back.
#   export OPENAI_API_KEY=…        (and OPENAI_BASE_URL for another server)
#   perdure run examples/review.yaml --task "A release note for a new dark mode"
vars:
  MODEL: gpt-6-luna

graph:
  id: review
  start: [Task]
  end: [Result]
  nodes:
    - id: Task
      type: passthrough
      config: {}
    - id: Writer
      type: agent
      context_window: -1
      config:
        provider: openai
        name: ${MODEL}
        role: Write what is asked, and revise it when you get feedback. Reply with the text only.
    - id: Critic
      type: agent
      config:
        provider: openai
        name: ${MODEL}
        role: |
          Judge the draft against the request. Name up to three concrete fixes.
          End with the line "Verdict: STOP" if it is ready, or else "Verdict: CONTINUE".
    - id: Three rounds
      type: loop_counter
      config: {max_iterations: 3, message: The critic still had remarks after three rounds.}
    - id: Approval
      type: human
      config:
        description: Publish this text? To revise it, say how in a comment.
        choices: [approve, revise]
    - id: Result
      type: passthrough
      config: {}

  edges:
    - {from: Task, to: Writer}
    - {from: Task, to: Critic, trigger: false, keep_message: true}
    - {from: Writer, to: Critic}
    - {from: Critic, to: Writer, condition: need_reflection_loop}
    - {from: Critic, to: Three rounds, condition: need_reflection_loop}
    - {from: Critic, to: Approval, condition: should_stop_loop, carry_data: false}
    - {from: Three rounds, to: Approval}
    # The latest draft waits with the approver and at the result, without triggering them.
    - {from: Writer, to: Approval, trigger: false, clear_context: true}
    - {from: Writer, to: Result, trigger: false}
    - from: Approval
      to: Writer
      condition: {type: choice, config: {any: [revise]}}
    - from: Approval
      to: Result
      carry_data: false
      condition: {type: choice, config: {any: [approve]}}
