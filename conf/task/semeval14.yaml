name: semeval14
about: How does a review feel about one aspect of a restaurant? (SemEval-2014 task 4)
kind: aspect
text: sentence
text_pair: aspect
label: polarity
labels: [negative, neutral, positive]
spellings: {"-1": negative, "0": neutral, "1": positive}
metric: accuracy
metrics: [macro_f1]
epochs: 6
source:
  homepage: https://github.com/songyouwei/ABSA-PyTorch
