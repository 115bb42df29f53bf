name: gsm8k
about: What number solves this word problem? (GSM8K, Cobbe et al. 2021)
kind: causal
text: question
label: answer
answer: number
metric: answer_accuracy
metrics: [perplexity]
max_new_tokens: 320
epochs: 3
source:
  hub: openai/gsm8k
  subset: main
  homepage: https://github.com/openai/grade-school-math
