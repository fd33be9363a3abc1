project:
  output-dir: _docs

website:
  title: pga_nbdev
  description: "Subspace PGA: is a language model's geometry organised for prediction?"
