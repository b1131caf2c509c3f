# A planner, a programmer and a tester build a small program in the run's sandboxed workspace.
#   perdure run examples/team.yaml --task "A command-line Roman numeral converter"
#   perdure files RUN --to ./converter
vars:
  MODEL: gpt-6-luna

graph:
  id: team
  start: [Planner]
  end: [Report]
  nodes:
    - id: Planner
      type: agent
      config:
        provider: openai
        name: ${MODEL}
        role: |
          Plan a small Python program that uses only the standard library. List its files,
          what each does, and the behaviours that its unittest tests must cover.
    - id: Programmer
      type: agent
      context_window: -1
      config:
        provider: openai
        name: ${MODEL}
        role: |
          Write the planned program and its test_*.py files with your tools. When you are shown
          failing tests, read the files and fix them. Reply with one line on what you changed.
        tooling:
          - type: function
            config:
              tools:
                - name: list_directory
                - name: read_file_segment
                - name: save_file
                - name: apply_text_edits
                - name: execute_code
    - id: Test command
      type: literal
      config:
        content: |
          import sys, unittest
          result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover("."))
          if not (result.wasSuccessful() and result.testsRun):
              sys.exit("The tests fail, or there are none.")
          print(f"All {result.testsRun} tests pass.")
    - id: Tests
      type: python
      config: {timeout_seconds: 120}
    - id: Five tries
      type: loop_counter
      config: {max_iterations: 5, message: The tests still fail after five tries.}
    - id: Report
      type: passthrough
      config: {}

  edges:
    - {from: Planner, to: Programmer}
    - {from: Programmer, to: Test command}
    - {from: Test command, to: Tests}
    - {from: Tests, to: Programmer, condition: code_fail}
    - {from: Tests, to: Five tries, condition: code_fail}
    - {from: Tests, to: Report, condition: code_pass}
    - {from: Five tries, to: Report}
    # This edge back puts the counter inside the loop. Outside, its first count would end it.
    - {from: Five tries, to: Programmer}
