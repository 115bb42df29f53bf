name: openbookqa
about: Which of four choices answers this science question? (OpenBookQA, Mihaylov et al. 2018)
kind: multiple_choice
text: question_stem
choices: choices.text
label: answerKey
labels: [A, B, C, D]
spellings: {answer1: A, answer2: B, answer3: C, answer4: D}
answer: choice
metric: answer_accuracy
epochs: 2
source:
  hub: allenai/openbookqa
  subset: main
  homepage: https://github.com/allenai/OpenBookQA
