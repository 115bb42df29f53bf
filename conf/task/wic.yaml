name: wic
about: Has the word the same sense in both sentences? (SuperGLUE's WiC)
kind: spans
text: sentence1
text_pair: sentence2
spans:
  - {inside: text, start: start1, end: end1}
  - {inside: text_pair, start: start2, end: end2}
labels: ["False", "True"]
metric: accuracy
epochs: 6
source:
  hub: aps/super_glue
  subset: wic
  homepage: https://super.gluebenchmark.com/tasks
  folder: WiC
submission:
  files: {test: WiC.jsonl}
  labels: lower_case
