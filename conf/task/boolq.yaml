name: boolq
about: By the passage, is the answer to the question yes? (SuperGLUE's BoolQ)
text: question
text_pair: passage
labels: ["False", "True"]
metric: accuracy
epochs: 6
source:
  hub: aps/super_glue
  subset: boolq
  homepage: https://super.gluebenchmark.com/tasks
  folder: BoolQ
submission:
  files: {test: BoolQ.jsonl}
  labels: lower_case
