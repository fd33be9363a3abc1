project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml  # rendered by the browser, with nothing to fetch
    code-overflow: wrap
    css: styles.css
    grid:
      body-width: 1050px
      margin-width: 170px

website:
  title: pga_nbdev
  description: "Subspace PGA: is a language model's geometry organised for prediction?"
  search: true
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [sidebar.yml]
