name: wnut17
about: Which words of a post name a rare or emerging entity? (WNUT-17, Derczynski et al. 2017)
kind: token_classification
text: tokens
label: ner_tags
labels: [O, B-corporation, I-corporation, B-creative-work, I-creative-work, B-group, I-group, B-location, I-location,
  B-person, I-person, B-product, I-product]
metric: entity_f1
metrics: [entity_precision, entity_recall]
epochs: 4
source:
  hub: flaitenberger/wnut_17
  homepage: https://github.com/leondz/emerging_entities_17
