name: wsc
about: Does the pronoun refer to the noun phrase? (SuperGLUE's Winograd Schema Challenge)
kind: spans
spans:
  - {word: span1_index, phrase: span1_text}
  - {word: span2_index, phrase: span2_text}
labels: ["False", "True"]
metric: accuracy
epochs: 10
source:
  hub: aps/super_glue
  subset: wsc
  homepage: https://super.gluebenchmark.com/tasks
  folder: WSC
submission:
  files: {test: WSC.jsonl}
  labels: names
