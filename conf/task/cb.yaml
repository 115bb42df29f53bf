name: cb
about: Is the speaker committed to the clause? (SuperGLUE's CommitmentBank)
text: premise
text_pair: hypothesis
labels: [entailment, contradiction, neutral]
metric: accuracy
metrics: [macro_f1]
epochs: 15
source:
  hub: aps/super_glue
  subset: cb
  homepage: https://super.gluebenchmark.com/tasks
  folder: CB
submission:
  files: {test: CB.jsonl}
  labels: names
