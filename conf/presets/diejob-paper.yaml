# DIEJOB as Bing et al. (2017) describe it. They tune the graph, examples_from and N on labelled
# pages, as `factmill tune` does; the values here are their choice for drugs.
extractors: diejob
diejob:
  features: paper
  graph: RsRt
  examples_from: both
  top_n: 4000
  own_labels: false
  max_repeats: null
  negatives: 1
  negatives_from: anywhere
  svm_c: 1.0
  drop_frequent: 0.05
  rebalance: 0
  item_weight: 0
  threshold: 0.5
