name: facebook/bart-base
