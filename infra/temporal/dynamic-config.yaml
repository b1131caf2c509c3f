# A worker starts its own workflow's activities without a trip through the task queue.
system.enableActivityEagerExecution:
  - value: true
# Runs take turns on a task queue, so that a large map cannot starve a small run.
matching.enableFairness:
  - value: true
