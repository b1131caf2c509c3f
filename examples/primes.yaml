# Finds the Nth prime with python nodes, a map and a loop. It needs no key.
#   perdure run examples/primes.yaml --task 100000
#
# A python node runs the code in its last input, and all of them share one workspace.
graph:
  id: primes
  start: [Task]
  end: [Answer]
  nodes:
    - id: Task
      type: passthrough
      config: {}
    - id: Set goal
      type: python
      config: {}

    - id: Plan code
      type: literal
      config:
        content: |
          import json, pathlib
          goal = int(pathlib.Path("goal").read_text())
          done = len(list(pathlib.Path().glob("primes-*.json")))
          width = max(100, 2 * goal)
          sieve = """
          import json, math
          low, high = {low}, {high}
          is_prime = bytearray([1]) * (high - low)
          for n in range(2, math.isqrt(high) + 1):
              first = max(n * n, -(-low // n) * n) - low
              is_prime[first::n] = bytes(len(range(first, high - low, n)))
          primes = [low + i for i, yes in enumerate(is_prime) if yes and low + i > 1]
          json.dump(primes, open("primes-{part:04}.json", "w"))
          print(len(primes), "primes from", low, "to", high)
          """
          parts = range(done, done + 4)
          print(json.dumps([sieve.format(part=p, low=p * width, high=(p + 1) * width) for p in parts]))
    - id: Plan
      type: python
      config: {}
    - id: Sieve
      type: python
      config: {}

    - id: Count code
      type: literal
      config:
        content: |
          import json, pathlib
          goal = int(pathlib.Path("goal").read_text())
          files = sorted(pathlib.Path().glob("primes-*.json"))
          primes = [prime for file in files for prime in json.loads(file.read_text())]
          if len(primes) < goal:
              print(f"MORE: {len(primes):,} found so far")
          else:
              print(f"Prime number {goal:,} is {primes[goal - 1]:,}.")
    - id: Count
      type: python
      config: {}
    - id: Answer
      type: passthrough
      config: {}

  edges:
    - from: Task
      to: Set goal
      process:
        type: regex_extract
        config:
          pattern: '[1-9][\d,]*'
          template: 'open("goal", "w").write("{match}".replace(",", ""))'
          on_no_match: default
          default_value: 'open("goal", "w").write("100000")'
    - {from: Set goal, to: Plan code}
    - {from: Plan code, to: Plan}
    - from: Plan
      to: Sieve
      dynamic:
        type: map
        split: {type: json_path, config: {json_path: $}}
    - {from: Sieve, to: Count code}
    - {from: Count code, to: Count}
    - from: Count
      to: Plan code
      condition: {type: keyword, config: {any: [MORE]}}
    - from: Count
      to: Answer
      condition: {type: keyword, config: {none: [MORE]}}
