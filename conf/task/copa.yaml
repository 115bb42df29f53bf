name: copa
about: Which of two sentences is the cause, or the effect? (SuperGLUE's COPA)
kind: multiple_choice
text: premise
text_pair: question
connectives: {cause: because, effect: so}
choices: [choice1, choice2]
labels: [choice1, choice2]
metric: accuracy
epochs: 15
source:
  hub: aps/super_glue
  subset: copa
  homepage: https://super.gluebenchmark.com/tasks
  folder: COPA
submission:
  files: {test: COPA.jsonl}
