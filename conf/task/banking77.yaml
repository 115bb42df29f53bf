name: banking77
about: Which of 77 intents has this query to a bank? (Banking77, Casanueva et al. 2020)
label: category
metric: accuracy
metrics: [macro_f1]
epochs: 6
source:
  hub: legacy-datasets/banking77
  homepage: https://github.com/PolyAI-LDN/task-specific-datasets/tree/master/banking_data
