# A contract waits up to five days for Legal and Finance.
#   perdure people add legal; perdure people add finance; perdure people add cfo
#   perdure run examples/contract.yaml --task "An NDA with a supplier, for two years"
#   PERDURE_TOKEN=… perdure answer RUN --choice approve      (once for each of the two)
vars:
  MODEL: gpt-6-luna

graph:
  id: contract
  start: [Drafter]
  end: [Signed, Declined]
  nodes:
    - id: Drafter
      type: agent
      context_window: -1
      config:
        provider: openai
        name: ${MODEL}
        role: Draft the contract in Markdown, and apply any changes asked for. Reply with it only.
    - id: Sign-off
      type: human
      config:
        description: Approve the contract?
        choices: [approve, reject, revise]
        approvers: [legal, finance]
        quorum: 2
        remind_every: 1d
        escalate: {after: 3d, to: [cfo]}
        timeout: 5d
        on_timeout: reject
    - id: Signed
      type: passthrough
      config: {}
    - id: Declined
      type: passthrough
      config: {}

  edges:
    - {from: Drafter, to: Sign-off}
    - {from: Drafter, to: Signed, trigger: false}
    - from: Sign-off
      to: Signed
      carry_data: false
      condition: {type: choice, config: {any: [approve]}}
    - from: Sign-off
      to: Drafter
      condition: {type: choice, config: {any: [revise]}}
    - from: Sign-off
      to: Declined
      condition: {type: choice, config: {any: [reject]}}
