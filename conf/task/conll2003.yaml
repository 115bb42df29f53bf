name: conll2003
about: Which words of a news sentence name an entity? (CoNLL-2003, Tjong Kim Sang and De Meulder 2003)
kind: token_classification
text: tokens
label: ner_tags
labels: [O, B-PER, I-PER, B-ORG, I-ORG, B-LOC, I-LOC, B-MISC, I-MISC]
metric: entity_f1
metrics: [entity_precision, entity_recall]
epochs: 3
source:
  hub: lhoestq/conll2003
  homepage: https://www.clips.uantwerpen.be/conll2003/ner/
