name: atomic2020
about: Rebuild a fact of common sense from one vector. (ATOMIC 2020, Hwang et al. 2021)
kind: facts
text: [head, relation, tail]
label: null
metric: token_accuracy
metrics: [exact_match, bleu, perplexity]
max_new_tokens: 64
epochs: 3
added_tokens: [
  <atlocation>, <capableof>, <causes>, <desires>, <hasproperty>, <hassubevent>, <hinderedby>, <isafter>,
  <isbefore>, <isfilledby>, <madeupof>, <notdesires>, <objectuse>, <oeffect>, <oreact>, <owant>, <xattr>,
  <xeffect>, <xintent>, <xneed>, <xreact>, <xreason>, <xwant>, personx, persony, personz,
]
source:
  homepage: https://github.com/allenai/comet-atomic-2020
