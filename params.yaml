# The folder that holds real cohorts: ${data} in a cohort's YAML. It may be an absolute path.
data: data
# The seed of every experiment that does not state its own.
seed: 0
# The simulated cohort: how many people, and the typical length of a recording.
simulation:
  people: 1000
  minutes: 10
  seed: 0
