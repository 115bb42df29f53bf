name: multi30k
about: What is this caption of a picture in German? (Multi30k, Elliott et al. 2016)
kind: seq2seq
text: en
label: de
metric: bleu
metrics: [chrf, perplexity, token_accuracy]
max_new_tokens: 96
epochs: 3
source:
  hub: bentrevett/multi30k
  homepage: https://github.com/multi30k/dataset
