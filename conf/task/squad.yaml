name: squad
about: Which words of a paragraph answer this question? (SQuAD 1.1, Rajpurkar et al. 2016)
kind: question_answering
text: question
text_pair: context
label: answers
metric: answer_f1
metrics: [exact_match]
epochs: 3
source:
  hub: rajpurkar/squad
  subset: plain_text
  homepage: https://rajpurkar.github.io/SQuAD-explorer/
